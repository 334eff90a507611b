from types import SimpleNamespace

import pytest

from consortium.errors import InvalidRequestError, LimitError, NotFoundError
from consortium.server.fleet.names import check_labels, check_name
from consortium.server.fleet.targets import Target

LABELS = {
    "web1": {"role": "web", "env": "prod"},
    "web2": {"role": "web", "env": "test"},
    "db1": {"role": "db"},
    "0777": {},
}
AGENTS = {name: SimpleNamespace(name=name, labels=labels) for name, labels in LABELS.items()}


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("0777", "0777"),
        ("*", "0777 db1 web1 web2"),
        ("web?", "web1 web2"),
        ("web2, db1,web2", "db1 web2"),
        ("db1,web[2-9]", "db1 web2"),
        ("role=web,env!=prod", "web2"),
        ("env!=prod", "0777 db1 web2"),
        ("env=*", "web1 web2"),
        ("*1, role = web", "web1"),
    ],
)
def test_a_target_selects(target, names):
    assert [agent.name for agent in Target(target).select(AGENTS)] == names.split()


@pytest.mark.parametrize(
    ("target", "kind", "message"),
    [
        ("web1,wbe2", NotFoundError, "'wbe2'. Did you mean 'web2'"),
        ("WEB*", NotFoundError, "No agent matches"),
        ("db1,role=web", NotFoundError, "No agent matches"),
        *[(text, InvalidRequestError, "is not a target") for text in ("", "a,", "=a", "a==b")],
        (",".join(["a*"] * 101), LimitError, "at most 100"),
    ],
)
def test_a_target_is_refused(target, kind, message):
    with pytest.raises(kind, match=message):
        Target(target).select(AGENTS)


@pytest.mark.parametrize(
    "name", ["", "..", "-a", "a/b", "a b", "a,b", "a*", "a=b", "a\n", "a" * 129]
)
def test_a_name_that_could_be_a_path_or_a_target_is_refused(name):
    check_name("web-1.example_A")
    with pytest.raises(InvalidRequestError, match="cannot be an agent's name"):
        check_name(name)


@pytest.mark.parametrize(
    "labels", [{"": "a"}, {"a": "b,c"}, {"a=": ""}, {"a": "b "}, {"a": "\x1b"}]
)
def test_a_label_that_no_target_could_match_is_refused(labels):
    check_labels({"site/zone": "eu west:1", "empty": ""})
    with pytest.raises(InvalidRequestError, match="cannot be a label"):
        check_labels(labels)
