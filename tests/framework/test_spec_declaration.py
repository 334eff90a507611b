"""What holds before any task runs: class attributes, models, results and platforms."""

import uuid
from enum import StrEnum

import pytest

from consortium.framework.agents import (
    BaseAgentCapability,
    Failure,
    Payload,
    Success,
    SupportedOS,
    TaskInputMessageModel,
    TaskLaunchMessageModel,
    TaskOutputMessageModel,
)
from consortium.framework.options import SingleValueOption
from tests.stage import chunks

ID = uuid.uuid4()


def declare(base=BaseAgentCapability, **attributes):
    return type("Sample", (base,), {"name": "sample", **attributes})


def test_defaults():
    sample = declare()
    assert sample.supported_oses == {SupportedOS.ANY}
    assert sample.requires_admin is False
    assert (sample.description, sample.authors) == ("", set())
    assert (sample.options, sample.mitre_attack_techniques) == ({}, [])
    assert sample.task_launch_message is None


def test_a_set_of_options_becomes_a_dict_in_the_order_written():
    names = ["zeta", "alpha", "mid", "beta", "omega"]
    options = [SingleValueOption(name=name) for name in names]
    assert list(declare(options=set(options)).options.items()) == list(
        zip(names, options, strict=True)
    )


def test_a_subclass_inherits_options_and_leaves_its_parent_alone():
    parent = declare(options={SingleValueOption(name="a"), SingleValueOption(name="b")})
    new_b = SingleValueOption(name="b", value_type=int)
    child = declare(parent, options={new_b, SingleValueOption(name="c")})
    assert list(child.options) == ["a", "b", "c"]
    assert child.options["b"] is new_b
    assert list(parent.options) == ["a", "b"]
    assert parent.options["b"] is not new_b


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("name", ""),
        ("name", "two words"),
        ("name", "builtin.ping"),
        ("description", None),
        ("authors", "one name"),
        ("requires_admin", "yes"),
        ("supported_oses", set()),
        ("supported_oses", {"linux"}),
        ("options", {SingleValueOption(name="a"), SingleValueOption(name="a")}),
        ("options", {SingleValueOption(name="a", value_type=int, default_value="1")}),
        ("mitre_attack_techniques", {"1105"}),
        ("on_execute", lambda self: None),
    ],
)
def test_a_bad_declaration_names_class_and_attribute(attribute, value):
    with pytest.raises(TypeError, match=rf"Sample\.{attribute}"):
        declare(**{attribute: value})


def test_only_an_abstract_class_needs_no_name():
    class Base(BaseAgentCapability):
        abstract = True

    with pytest.raises(TypeError, match=r"Child\.name is missing"):

        class Child(Base):
            pass


def test_techniques_are_resolved_and_inherited():
    parent = declare(mitre_attack_techniques={"T1105", "T9999"})
    known, newer = declare(parent).mitre_attack_techniques
    assert (known.id, known.name) == ("T1105", "Ingress Tool Transfer")
    assert list(known.tactics) == ["command-and-control"]
    assert known.url == "https://attack.mitre.org/techniques/T1105"
    assert newer.id == "T9999"


def test_supported_os():
    assert issubclass(SupportedOS, StrEnum)
    names = ["WINDOWS", "LINUX", "MACOS", "ANDROID", "IOS", "ANY"]
    assert [(os.name, os.value) for os in SupportedOS] == [(name, name) for name in names]
    assert set(SupportedOS.DESKTOP) == {"WINDOWS", "LINUX", "MACOS"}
    assert set(SupportedOS.MOBILE) == {"ANDROID", "IOS"}
    assert isinstance(SupportedOS.DESKTOP, frozenset)
    assert isinstance(SupportedOS.MOBILE, frozenset)


@pytest.mark.parametrize(
    "oses", [SupportedOS.DESKTOP, SupportedOS.MOBILE, {SupportedOS.WINDOWS, SupportedOS.LINUX}]
)
def test_each_way_to_declare_platforms(oses):
    assert declare(supported_oses=oses).supported_oses == oses


@pytest.mark.parametrize(
    ("model", "defaults"),
    [
        (TaskLaunchMessageModel, {"command": "", "arguments": {}}),
        (TaskInputMessageModel, {}),
        (TaskOutputMessageModel, {"success": True, "message": ""}),
    ],
)
def test_models_need_only_the_id(model, defaults):
    made = model(task_id=ID)
    fields = {name: getattr(made, name) for name in model.__struct_fields__}
    assert fields == {"task_id": ID, "data": {}, "payload": None, **defaults}
    assert made.data is not model(task_id=ID).data
    assert model(task_id=ID, payload=b"x").payload.data == b"x"
    with pytest.raises(TypeError, match="task_id"):
        model()


@pytest.mark.parametrize("kind", [Success, Failure])
def test_a_result_wraps_a_message_or_says_its_own(kind):
    reply = TaskOutputMessageModel(task_id=ID, message="theirs", data={"a": 1})
    wrapped, own = kind(task_output_message=reply), kind(message="mine", data={"b": 2})
    assert (wrapped.message, wrapped.data) == ("theirs", {"a": 1})
    assert (own.message, own.data) == ("mine", {"b": 2})
    assert (kind().message, kind().data) == ("", {})
    with pytest.raises(TypeError, match="message="):
        kind("done")


async def test_both_kinds_of_payload_iterate_and_load():
    assert Payload(b"ab").data == await Payload(b"ab").load() == b"ab"
    assert [chunk async for chunk in Payload(b"ab")] == [b"ab"]
    assert [chunk async for chunk in Payload(chunks(b"a", b"b"))] == [b"a", b"b"]
    streamed = Payload(chunks(b"a", b"b"))
    with pytest.raises(ValueError, match="load"):
        _ = streamed.data
    assert await streamed.load() == streamed.data == b"ab"
