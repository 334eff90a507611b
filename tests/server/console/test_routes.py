"""Every route as each kind of visitor, and signing in. None of this needs a browser."""

import asyncio
import html
import json
import re
import ssl
import subprocess

import picows
import pytest

from consortium.errors import InvalidRequestError, PermissionDeniedError
from consortium.protocol.access import Action, ApprovalRule, Grant
from consortium.server.console.app import make_console
from consortium.server.console.guard import COOKIE
from tests.processes import wait_until
from tests.server.console.scene import PASSWORD

PUBLIC = {"GET /sign-in", "POST /sign-in", "GET /sign-in/{code}", "GET /assets/{name}"}
WORK = {"capability": "ping", "target": "web1", "name": "x", "cron": "0 0 1 1 *"}
FOR_A_VIEWER = """
    / /account /agents/{name} /agents/{name}/terminal /approvals /artifacts/{id} /jobs
    /jobs/{id} /run /schedules /tasks /tasks/{id} /tasks/{id}/json /tasks/{id}/replay
    /tasks/{id}/terminal"""
VIEWERS_POSTS = {"POST /run/preview", "POST /sign-out"}


def routes():
    return sorted(
        f"{method} {re.sub(r':str', '', route.path)}"
        for route in make_console(None, None).routes
        for method in route.methods - {"OPTIONS"}
    )


def send(http, route, **options):
    method, path = route.split()
    return http.request(method, re.sub(r"\{.*?\}", "x", path), **options)


def is_in(http):
    return http.get("/").status_code == 200


def sign_in(http, name, password=PASSWORD, **more):
    return http.post("/sign-in", data={"name": name, "password": password, **more})


def test_every_route_but_the_public_ones_takes_a_cookie_and_no_token(scene, visitor):
    http, token = visitor(), scene.client().profile.token
    http.headers.update({"Authorization": f"Bearer {token}", "Cookie": f"{COOKIE}={token}"})
    turned_away = {
        route
        for route in routes()
        if send(http, route).headers.get("Location", "").startswith("/sign-in")
    }
    assert set(routes()) - turned_away == PUBLIC


@pytest.mark.parametrize("origin", [None, "null", "https://127.0.0.1", "https://other.example"])
def test_every_post_takes_our_own_origin(scene, visitor, origin):
    http = visitor(scene.client())
    del http.headers["Origin"]
    for route in routes():
        if route.startswith("POST"):
            response = send(http, route, headers={"Origin": origin} if origin else {})
            assert (route, response.status_code) == (route, 403)
            assert "own pages" in response.text


def test_a_viewer_can_look_and_do_nothing(scene, visitor, new_user):
    admin = scene.client()
    admin.save_approval_rule(ApprovalRule("held", ["ls"]))
    admin.add_schedule("web1", "0 0 1 1 *", "web1", "ping")
    theirs = {
        "tasks": admin.submit("web1", "ls").id,
        "jobs": admin.submit_job("web*", "ls").id,
        "artifacts": admin.put_artifact("a", b"a").id,
        "users": admin.list_tokens("admin")[0].id,
    }
    http, let_in = visitor(new_user("viewer")), set()
    form = WORK | {"password": PASSWORD, "again": PASSWORD, "revision": "1", "role": "admin"}
    form |= {"capabilities": "ping", "approval": admin.get_job(theirs["jobs"]).approvals[0].id}
    for route in sorted(set(routes()) - PUBLIC, key=lambda route: "sign-out" in route):
        method, path = route.split()
        thing = theirs.get(path.split("/")[1])
        if path.endswith("/retry"):
            thing = admin.wait_job(admin.submit_job("db*", "exec", {"command": "true"}).id).id
        response = http.request(method, path.format(id=thing, name="web1"), data=form)
        assert response.status_code in (200, 303, 403, 404), route
        if response.status_code != 403:
            let_in.add(route)
    assert let_in == {f"GET {path}" for path in FOR_A_VIEWER.split()} | VIEWERS_POSTS


def test_the_cookie_is_safe_and_no_good_at_the_api(scene, visitor):
    http = visitor()
    response = http.get(scene.client().create_sign_in_link().url)
    attributes = set(response.headers["Set-Cookie"].lower().split("; "))
    assert {"secure", "httponly", "samesite=lax", "path=/"} <= attributes
    assert http.get("/api/v1/agents").status_code == 401
    bearer = {"Authorization": f"Bearer {http.cookies[COOKIE]}"}
    assert http.get("/api/v1/agents", headers=bearer).status_code == 401
    for path in ("/", "/absent", "/assets/console.js"):
        policy = http.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy and "unsafe" not in policy


def test_a_link_works_once_and_its_session_ends_with_its_token(scene, visitor, new_user):
    user, first, second = new_user("viewer"), visitor(), visitor()
    link, unused = user.create_sign_in_link().url, user.create_sign_in_link().url
    first.get(link)
    assert second.get(link).status_code == 401
    assert is_in(first) and not is_in(second)
    (token,) = [each for each in user.list_tokens() if not each.browser]
    scene.client().revoke_token(token.id)
    assert not is_in(first)
    assert second.get(unused).status_code == 401


def test_a_session_does_not_outlast_an_expiring_token(scene, visitor):
    admin = scene.client()
    issued = admin.create_token("admin", ttl=60)
    profile = scene.folder / "brief.toml"
    profile.write_text(scene.profile.read_text().replace(admin.profile.token, issued.token))
    link = scene.cli("console", "--profile", profile).stdout.decode().strip()
    assert visitor().get(link).status_code == 303
    newest = max(admin.list_tokens("admin"), key=lambda token: token.created_at)
    assert newest.browser and (newest.expires_at - issued.expires_at).total_seconds() < 0.1


def test_passwords(scene, visitor, new_user):
    user, http = new_user("operator"), visitor()
    name = user.server_info().user
    with pytest.raises(PermissionDeniedError, match="first password"):
        user.set_password(name, PASSWORD)
    with pytest.raises(InvalidRequestError, match="at least 12"):
        scene.client().set_password(name, "short")
    assert scene.cli("users", "password", name, input=f"{PASSWORD}\r\n".encode()).returncode == 0
    assert sign_in(http, name, "wrong").status_code == 401
    assert sign_in(http, name, next="//other.example").headers["Location"] == "/"
    assert is_in(http)

    with pytest.raises(PermissionDeniedError, match="is wrong"):
        user.set_password(name, "café au lait!", current="wrong")
    user.set_password(name, "caf\u00e9 au lait!", current=PASSWORD)
    assert not is_in(http)
    again = sign_in(http, name, "cafe\u0301 au lait!", next="/tasks?state=failed")
    assert again.headers["Location"] == "/tasks?state=failed"
    scene.client().remove_user(name)
    assert not is_in(http)
    assert PASSWORD not in "".join(scene.client().read_audit()) + scene.server.log()


def test_an_artifact_is_only_ever_an_attachment(scene, visitor):
    artifact = scene.client().put_artifact("page.html", b"<script>alert(1)</script>")
    headers = visitor(scene.client()).get(f"/artifacts/{artifact.id}").headers
    assert headers["Content-Disposition"].startswith("attachment")
    assert headers["Content-Type"] == "application/octet-stream"


def test_run_again_spells_the_same_arguments(scene, visitor):
    arguments = {"argv": ["printf", "a\nb", "", '"quoted"', " "], "env": {"A": "b=c\nd"}}
    admin = scene.client()
    first = admin.run("web1", "exec", arguments)
    http = visitor(admin)
    areas = re.findall(
        r'<textarea id="(.*?)".*?>\n(.*?)</textarea>', http.get(f"/run?task={first.id}").text, re.S
    )
    form = {name: html.unescape(text).replace("\n", "\r\n") for name, text in areas}
    form |= {"target": "web1", "capability": "exec", "option.stream": "true", "key": "once"}
    (place,) = {http.post("/run", data=form).headers["Location"] for _ in range(2)}
    assert admin.get_task(place.removeprefix("/tasks/")).arguments == first.arguments


def test_run_again_keeps_the_time_limits(scene, visitor):
    admin = scene.client()
    task = admin.submit("web1", "ping", timeout=300, queue_for=7200)
    job = admin.submit_job("web*", "ping", timeout=300, queue_for=7200)
    for query in (f"task={task.id}", f"job={job.id}"):
        page = visitor(admin).get(f"/run?{query}").text
        assert re.search(r'name="timeout"[^>]*value="300s"', page)
        assert re.search(r'name="queue_for"[^>]*value="7200s"', page)


def faults(response):
    found = re.findall(r'id="([\w.]+)-fault" data-live>([^<]+)<', response.text)
    return {name: html.unescape(text) for name, text in found}


def test_every_wrong_field_has_its_own_error(scene, visitor):
    http = visitor(scene.client())
    wrong = {"target": "web9", "option.count": "x", "option.sizes": "a=b", "option.colour": "no"}
    wrong |= {"batch": "0", "max_fail": "200%", "pause": "x", "timeout": "400d", "queue_for": "x"}
    wrong |= {"name": "-", "cron": "x", "time_zone": "Mars"}
    form = {"capability": "survey", "scheduled": "yes"}
    for path in ("/run/preview", "/run/schedule"):
        assert faults(http.post(path, data=form | wrong)).keys() == wrong.keys()
    missing = {"target", "option.count", "name", "cron"}
    assert faults(http.post("/run/schedule", data=form)).keys() == missing
    assert not faults(http.get("/run?capability=survey&target=web1"))


def test_a_refused_form_asks_for_its_secret_again_and_says_why(scene, visitor, new_user):
    form = {"capability": "survey", "target": "web1", "option.count": "1"}
    response = visitor(new_user("viewer")).post("/run", data=form | {"option.password": "hunter2"})
    assert "Type it again" in faults(response)["option.password"]
    assert "hunter2" not in response.text and "Correct the marked" not in response.text


def test_run_again_says_when_it_cannot_spell_a_value(scene, visitor):
    first = scene.client().run("web1", "survey", {"count": 1, "text": "a\r\nb"})
    found = faults(visitor(scene.client()).get(f"/run?task={first.id}"))
    assert "control characters" in found["option.text"]


def test_the_command_gives_a_shell_what_was_typed(scene, visitor):
    text = "\x1b1\u202e'$(id)\\é"
    form = {"capability": "survey", "target": "--detach", "option.text": text, "batch": "2"}
    page = visitor(scene.client()).post("/run/preview", data=form).text
    command = html.unescape(re.search("<pre>(.*?)</pre>", page, re.S)[1])
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command}"]).decode().split()
    assert words[2:8] == ["--batch", "2", "--", "--detach", "survey", f"text={text}"]


def test_an_invite_is_listed_and_revoked(scene, visitor):
    admin = scene.client()
    http, invite = visitor(admin), admin.create_invite()
    listed = http.get("/invites").text
    assert invite.id in listed and invite.token not in listed
    assert http.post(f"/invites/{invite.id}/revoke").status_code == 303
    assert invite.id not in http.get("/invites").text


@pytest.mark.parametrize(
    "path",
    [
        "/?target=a,,b",
        "/?after=%00",
        "/tasks?state=x",
        "/tasks/x",
        "/jobs/x",
        "/jobs?state=x",
        "/audit?before=-1",
        "/run?capability=x",
        "/run?task=x",
        "/users/x",
        "/agents/%ff",
        "/assets/..%2fapp.py",
        "/?target=%ff",
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(scene, visitor, path):
    response = visitor(scene.client()).get(path)
    assert response.status_code in (200, 400, 404) and "Sign out" in response.text


async def test_the_socket_takes_a_cookie_our_origin_and_the_right_to_read(scene, visitor):
    admin = scene.client()
    task = admin.submit("web1", "exec", {"command": "sleep 60"})
    outsider = scene.user("outsider", "nothing", [Grant([Action.RUN], ["ping"])])
    cookies = {
        name: f"{COOKIE}={visitor(client).cookies[COOKIE]}"
        for name, client in {"outsider": outsider, "viewer": scene.user("eye", "viewer")}.items()
    }

    class Listener(picows.WSListener):
        heard = ""

        def on_ws_frame(self, _, frame):
            if frame.msg_type == picows.WSMsgType.TEXT:
                self.heard += frame.get_payload_as_utf8_text()

    async def talk(message, then=lambda: None, **headers):
        transport, listener = await picows.ws_connect(
            Listener,
            f"wss://{scene.api_address}/tasks/{task.id}/socket",
            ssl_context=ssl.create_default_context(cafile=admin.profile.ca),
            extra_headers=headers,
        )
        transport.send(picows.WSMsgType.TEXT, json.dumps(message).encode())
        then()
        await asyncio.wait_for(transport.wait_disconnected(), 20)
        return listener.heard

    read, ours = {"type": "Read", "stdout": 0, "stderr": 0}, admin.profile.url
    with pytest.raises(picows.WSHandshakeError, match="401"):
        await talk(read, Origin=ours)
    with pytest.raises(picows.WSHandshakeError, match="403"):
        await talk(read, Origin="https://other.example", Cookie=cookies["viewer"])
    assert "may not read" in await talk(read, Origin=ours, Cookie=cookies["outsider"])
    viewer = {"Origin": ours, "Cookie": cookies["viewer"]}
    assert "submitter" in await talk({"type": "Keys", "data": "eA=="}, **viewer)
    assert "cannot read" in await talk({"type": "Size", "cols": 0}, **viewer)
    await talk(read, lambda: admin.remove_user("eye"), **viewer)
    assert admin.cancel(task.id).state == "running"


def test_tasks_and_agents_are_counted(scene):
    admin = scene.client()

    def totals():
        periods = admin.count_tasks(60, 30)
        return [
            sum(each.counts.get(state, 0) for each in periods) for state in ("succeeded", "denied")
        ]

    before = totals()
    admin.run_many("*", "download", {"source": __file__})
    assert totals() == [before[0] + 2, before[1] + 1]
    assert not admin.count_tasks(60, 30)[0].counts
    count = admin.count_agents("role=web")
    assert (count.online, count.offline) == (2, 0)


def test_past_the_limit_even_the_right_password_waits(scene, visitor):
    scene.client().set_password("admin", PASSWORD)
    http = visitor()
    wait_until(lambda: sign_in(http, "admin", "wrong").status_code == 429)
    # The allowance trickles back, so one more try may just have become free.
    assert 429 in [sign_in(http, "admin").status_code for _ in range(2)]
    assert is_in(visitor(scene.client()))
