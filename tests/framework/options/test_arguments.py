import enum
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consortium.framework.options import (
    SECRET_MASK,
    ChoiceValueOption,
    DictionaryValueOption,
    ListValueOption,
    OptionError,
    SingleValueOption,
    ToggleableChoicesValueOption,
    collect_options,
    options_schema,
    parse_words,
    redact,
    resolve_arguments,
)


def declare(*options):
    return collect_options("Mine", options)


OPTIONS = declare(
    SingleValueOption(name="text"),
    SingleValueOption(name="word", validating_regex="a|bc+", minimum_length=1, maximum_length=3),
    SingleValueOption(name="count", value_type=int),
    SingleValueOption(name="port", value_type=int, greater_than=0, less_than_or_equal_to=9),
    SingleValueOption(name="ratio", value_type=float, greater_than_or_equal_to=0, less_than=1e4),
    SingleValueOption(name="force", value_type=bool),
    ListValueOption(name="argv", minimum_elements=1, maximum_elements=2),
    DictionaryValueOption(name="env"),
    DictionaryValueOption(name="limits", value_type=int, greater_than=0, maximum_elements=1),
    ChoiceValueOption(name="level", value_type=int, available_values={2, 1}),
    ToggleableChoicesValueOption(name="parts", available_values=["cpu", "disk", "net"]),
)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("text", "", ""),
        ("text", enum.Enum("Colour", {"RED": "red"}, type=str).RED, "red"),
        ("word", "bcc", "bcc"),
        ("count", -(2**63), -(2**63)),
        ("port", 9, 9),
        ("ratio", 0, 0.0),
        ("force", False, False),
        ("argv", ("a", "a"), ["a", "a"]),
        ("env", {}, {}),
        ("level", 2, 2),
        ("parts", ["net", "cpu", "net"], ["cpu", "net"]),
    ],
)
def test_right_values_come_back_plain(name, value, expected):
    arguments = resolve_arguments(OPTIONS, {name: value})
    assert arguments == {name: expected}
    assert type(arguments[name]) is type(expected)


WRONG = {
    "text": [7, b"a", "\udcff", ["a"]],
    "word": ["", "a\n", "ab", "bccc", "\x1b" * 10_000],
    "count": [True, 1.0, "1", 2**63, 10**5000],
    "port": [0, 10],
    "ratio": [float("nan"), float("inf"), True, -0.1, 1e4, 10**400],
    "force": [0, "true"],
    "argv": ["ab", [], ["a"] * 3, [None], [["a"]]],
    "env": [["a"], {1: "a"}, {"": "a"}, {"a": 1}],
    "limits": [{"a": 0}, {"a": 1, "b": 1}],
    "level": [True, 3, "1", [1]],
    "parts": ["cpu", ["gpu"], [[]]],
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_values_get_a_short_plain_error(name):
    for value in WRONG[name]:
        with pytest.raises(OptionError, match=f"^option '{name}' takes") as caught:
            resolve_arguments(OPTIONS, {name: value})
        assert caught.value.option == name
        assert str(caught.value).isprintable()
        assert len(str(caught.value)) < 320


def test_defaults_are_filled_and_never_shared():
    options = declare(
        ListValueOption(name="argv", default_value=["a"]),
        SingleValueOption(name="force", value_type=bool, default_value=False, required=True),
        SingleValueOption(name="absent"),
    )
    resolve_arguments(options, {})["argv"].append("b")
    arguments = resolve_arguments(options, {"argv": None, "absent": None})
    assert arguments == {"argv": ["a"], "force": False}


@pytest.mark.parametrize("arguments", [{}, {"source": None}])
def test_a_required_option_must_have_a_value(arguments):
    with pytest.raises(OptionError, match="'source' is required"):
        resolve_arguments(declare(SingleValueOption(name="source", required=True)), arguments)


@pytest.mark.parametrize(
    ("options", "name", "advice"),
    [(OPTIONS, "COUTN", "mean 'count'"), (OPTIONS, "zzz", "are text, word"), ({}, "x", "none")],
)
def test_an_unknown_name_gets_advice(options, name, advice):
    with pytest.raises(OptionError, match=advice) as caught:
        resolve_arguments(options, {name: 1})
    assert caught.value.option == name


@pytest.mark.parametrize(
    ("function", "reason"),
    [(str.isdigit, "refused"), (int, "valid: invalid literal"), ({"1": None}.__getitem__, "KeyE")],
)
def test_a_validating_function_refuses_by_result_or_exception(function, reason):
    options = declare(SingleValueOption(name="x", validating_function=function))
    assert resolve_arguments(options, {"x": "1"}) == {"x": "1"}
    with pytest.raises(OptionError, match=reason):
        resolve_arguments(options, {"x": "a"})


@pytest.mark.parametrize(
    "text", ["007", "0777", "16:10", "no", "1e3", "cn=a,dc=b", "x=1; echo $x", "", " a ", "[1]"]
)
def test_text_stays_text(text):
    words = [f"text={text}", f"argv={text}", f"env=K={text}"]
    assert parse_words(OPTIONS, words) == {"text": text, "argv": [text], "env": {"K": text}}


def test_the_declared_type_reads_the_text():
    words = "count=010 ratio=1e3 force=No argv=a argv=b limits=a=1 level=2 parts=net,cpu parts=disk"
    assert parse_words(OPTIONS, words.split()) == {
        "count": 10,
        "ratio": 1000.0,
        "force": False,
        "argv": ["a", "b"],
        "limits": {"a": 1},
        "level": 2,
        "parts": ["cpu", "disk", "net"],
    }
    assert parse_words(OPTIONS, ["parts="]) == {"parts": []}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("text=a text=b", "2 times"),
        ("text", "text=VALUE"),
        ("stray", "'stray' is not NAME=VALUE"),
        ("txet=a", "mean 'text'"),
        ("count=1_0", "integer"),
        ("count=", "integer"),
        pytest.param("count=" + "9" * 5000, "integer", id="huge"),
        ("ratio=nan", "finite"),
        ("ratio=1e999", "finite"),
        ("force=maybe", "true or false"),
        ("env=K", "env=KEY=VALUE"),
        ("env=K=1 env=K=2", "given once"),
    ],
)
def test_wrong_words(words, cause):
    with pytest.raises(OptionError, match=cause):
        parse_words(OPTIONS, words.split())


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(OPTIONS)), st.text() | st.integers().map(str))
def test_any_word_is_refused_or_gives_valid_json_arguments(name, text):
    try:
        arguments = parse_words(OPTIONS, [f"{name}={text}"])
    except OptionError as error:
        assert error.option == name
    else:
        assert resolve_arguments(OPTIONS, json.loads(json.dumps(arguments))) == arguments


@pytest.mark.parametrize(
    ("kind", "keywords", "words"),
    [
        (SingleValueOption, {"value_type": int}, "x=hunter2"),
        (SingleValueOption, {"maximum_length": 2}, "x=hunter2"),
        (SingleValueOption, {"validating_regex": "a"}, "x=hunter2"),
        (SingleValueOption, {"validating_function": float}, "x=hunter2"),
        (SingleValueOption, {"validating_function": {}.__getitem__}, "x=hunter2"),
        (SingleValueOption, {}, "x= hunter2"),
        (SingleValueOption, {}, "x= hunter2=="),
        (ListValueOption, {"value_type": float}, "x=hunter2"),
        (DictionaryValueOption, {}, "x=hunter2"),
        (DictionaryValueOption, {}, "x=hunter2=a x=hunter2=b"),
        (ChoiceValueOption, {"available_values": ["a"]}, "x=hunter2"),
    ],
)
def test_no_error_carries_a_secret(kind, keywords, words):
    with pytest.raises(OptionError) as caught:
        parse_words(declare(kind(name="x", secret=True, **keywords)), words.split())
    assert "hunter2" not in f"{caught.value!r} {caught.value.option}"
    assert caught.value.__context__ is None


def test_redact_masks_only_secrets():
    options = declare(DictionaryValueOption(name="env", secret=True), SingleValueOption(name="a"))
    arguments = {"env": {"K": "hunter2"}, "a": "1", "added": 2}
    assert redact(options, arguments) == {"env": SECRET_MASK, "a": "1", "added": 2}
    assert arguments["env"] == {"K": "hunter2"}


def test_schema_of_each_kind():
    properties = options_schema(OPTIONS)["properties"]
    assert list(properties) == list(OPTIONS)
    assert properties["word"]["pattern"] == "^(?:a|bc+)$"
    assert properties["port"] == {"type": "integer", "exclusiveMinimum": 0, "maximum": 9}
    assert properties["ratio"] == {"type": "number", "minimum": 0, "exclusiveMaximum": 1e4}
    assert properties["level"] == {"type": "integer", "enum": [1, 2]}
    assert properties["parts"]["items"]["enum"] == ["cpu", "disk", "net"]
    assert (properties["argv"]["minItems"], properties["argv"]["maxItems"]) == (1, 2)
    assert properties["limits"]["maxProperties"] == 1
    assert properties["limits"]["additionalProperties"]["type"] == "integer"


def test_schema_shows_defaults_but_not_a_secret_one():
    schema = options_schema(
        declare(
            SingleValueOption(name="a", required=True, description="First."),
            SingleValueOption(name="b", required=True, default_value="x", validating_regex="(?i)X"),
            SingleValueOption(name="c", secret=True, default_value="hunter2"),
        )
    )
    assert schema["required"] == ["a"]
    assert schema["properties"] == {
        "a": {"type": "string", "description": "First."},
        "b": {"type": "string", "default": "x"},
        "c": {"type": "string", "writeOnly": True},
    }


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[3] / "docs" / "options.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    options = collect_options("Docs", names["options"])
    words = re.search(r"consortium run web1 deploy (.*)", page)[1].split()
    expected = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert resolve_arguments(options, parse_words(options, words)) == expected
