"""The OpenAPI description, and what a caller hears of a request that does not fit it."""

import subprocess

import pytest
import pytest_asyncio
import tomli_w

from consortium.client import Profile
from consortium.errors import InvalidRequestError
from consortium.protocol import calls
from tests.processes import SCRIPTS
from tests.server.access.office import Office

in_module_loop = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def office():
    async with Office() as office:
        yield office


@in_module_loop
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ttl": 1e9}, "ttl must be at most 366d."),
        ({"ttl": "1h"}, "ttl must be a number."),
        ({"role": "r" * 300}, "role must have at most 256 characters."),
        ({"name": None}, "name must be text."),
        ({"name": "a\n"}, "name may hold only letters"),
    ],
)
async def test_a_bad_field_gets_the_same_plain_words_on_both_ways_in(office, fields, words):
    fields = {"name": "ann", "role": "viewer", **fields}
    with pytest.raises(InvalidRequestError) as caught:
        await office.client._connection.call(calls.AddUser(**fields))
    async with office.http() as http:
        body = (await http.post("/users", json=fields)).json()
    assert body == {"error": "invalid", "message": str(caught.value)}
    assert body["message"].startswith(words)


@in_module_loop
@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("POST /users", {"name": "a"}, "role is missing."),
        ("POST /invites", {"use": 1}, "There is no field 'use'."),
        ("POST /invites", {"uses": 0}, "uses must be at least 1."),
        ("POST /invites", [], "The request must be an object."),
        ("PUT /roles/a", {"rights": ["all"]}, "rights[0] cannot be 'all'."),
        ("PUT /roles/a", {"grants": [{"actions": []}]}, "grants[0].actions must not be empty."),
        ("GET /tasks?limit=x", None, "limit must be a whole number."),
        ("GET /tasks?limit=99999", None, "limit must be at most 10,000."),
    ],
)
async def test_other_mistakes_in_rest(office, route, body, words):
    async with office.http() as http:
        assert (await http.request(*route.split(), json=body)).json()["message"] == words


@in_module_loop
async def test_an_empty_idempotency_key_is_a_key_like_any_other(office):
    work, key = {"target": "*", "capability": "ping"}, {"Idempotency-Key": ""}
    async with office.http() as http:
        first, second = [(await http.post("/jobs", json=work, headers=key)).json() for _ in "12"]
    assert first["id"] == second["id"]


def test_schemathesis_finds_no_server_error_and_no_answer_that_is_not_described(fleet):
    fleet.add_agent("web1")  # It allows only ping and facts.
    profile, (task,) = Profile.load(fleet.profile), fleet.client().run_many("web*", "ping")
    # Real names and ids let requests past the first check.
    known = {"path.task_id": task.id, "path.job_id": task.job_id, "query.wait": 0}
    (fleet.folder / "schemathesis.toml").write_text(tomli_w.dumps({"parameters": known}))
    options = {
        "--header": f"Authorization: Bearer {profile.token}",
        "--tls-verify": profile.ca,
        "--checks": "not_a_server_error,status_code_conformance,response_schema_conformance",
        # These could lock the run out of its server. The walk of every route covers them.
        "--exclude-name-regex": "ca/retire|DELETE .*/tokens/",
        "--phases": "coverage,fuzzing",
        "--max-examples": "12",
        "--seed": "1",
        "--generation-database": "none",
        "--suppress-health-check": "all",
    }
    command = [SCRIPTS / "schemathesis", "run", f"{profile.url}/api/v1/openapi.json"]
    command += [f"{name}={value}" for name, value in options.items()]
    env = {**fleet.env, "NO_PROXY": "*"}
    run = subprocess.run(command, capture_output=True, text=True, cwd=fleet.folder, env=env)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Traceback" not in fleet.server.log()
    assert len(fleet.client().list_tasks()) > 1
