import re

import pytest

from consortium.framework.options import (
    ChoiceValueOption,
    DictionaryValueOption,
    ListValueOption,
    SingleValueOption,
    ToggleableChoicesValueOption,
    collect_options,
)


async def async_check(value):
    return True


@pytest.mark.parametrize("container", [set, frozenset, list, tuple])
def test_options_are_listed_as_written(container):
    names = [f"n{number}" for number in range(40, 0, -1)]
    options = collect_options("Mine", container(SingleValueOption(name=name) for name in names))
    assert list(options) == names
    assert list(collect_options("Child", options).items()) == list(options.items())


def test_an_option_cannot_be_changed_through_a_subclass():
    with pytest.raises(AttributeError):
        SingleValueOption(name="x").required = True


@pytest.mark.parametrize(
    ("kind", "keywords", "cause"),
    [
        (SingleValueOption, {"default_value": 1}, "default_value"),
        (SingleValueOption, {"value_type": int, "default_value": True}, "default_value"),
        (SingleValueOption, {"value_type": int, "default_value": 0, "greater_than": 0}, "than 0"),
        (SingleValueOption, {"default_value": "", "validating_function": bool}, "refused"),
        (SingleValueOption, {"value_type": list}, "value_type"),
        (SingleValueOption, {"value_type": []}, "value_type"),
        (SingleValueOption, {"required": "no"}, "required"),
        (SingleValueOption, {"description": None}, "description"),
        (SingleValueOption, {"greater_than": 1}, "does not apply"),
        (SingleValueOption, {"value_type": int, "less_than": "9"}, "finite number"),
        (SingleValueOption, {"value_type": int, "greater_than": 1, "less_than": 1}, "no value"),
        (SingleValueOption, {"minimum_length": 2, "maximum_length": 1}, "is above"),
        (SingleValueOption, {"validating_regex": "("}, "validating_regex"),
        (SingleValueOption, {"validating_regex": b"a"}, "validating_regex"),
        (SingleValueOption, {"validating_regex": "a", "value_type": int}, "validating_regex"),
        (SingleValueOption, {"validating_function": async_check}, "not async"),
        (ListValueOption, {"default_value": "abc"}, "a list"),
        (DictionaryValueOption, {"maximum_elements": -1}, "maximum_elements"),
        (ChoiceValueOption, {}, "available_values"),
        (ChoiceValueOption, {"available_values": "ab"}, "available_values"),
        (ChoiceValueOption, {"available_values": [1]}, "value_type is str"),
        (ChoiceValueOption, {"available_values": ["a", "a"]}, "twice"),
        (ChoiceValueOption, {"available_values": ["a"], "default_value": "b"}, "one of 'a'"),
        (ToggleableChoicesValueOption, {"available_values": ["a,b"]}, "comma"),
    ],
)
def test_a_bad_option_names_class_attribute_option_and_cause(kind, keywords, cause):
    declared = {kind(name="x", **keywords)}
    with pytest.raises(TypeError, match=r"^Mine\.options.*'x'") as caught:
        collect_options("Mine", declared)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({SingleValueOption(name="x"), SingleValueOption(name="x")}, "two options are named 'x'"),
        ({"x"}, "'x', which is not an option"),
        (SingleValueOption(name="x"), "must be a set"),
        ({"y": SingleValueOption(name="x")}, "as its key"),
        ({SingleValueOption()}, "needs a name"),
        ({SingleValueOption(name="a=b")}, "needs a name"),
    ],
)
def test_a_bad_collection_is_refused(declared, cause):
    with pytest.raises(TypeError, match=r"^Mine\.options.*" + re.escape(cause)):
        collect_options("Mine", declared)


def test_a_secret_default_is_never_shown():
    option = SingleValueOption(name="x", secret=True, default_value="hunter2", maximum_length=3)
    with pytest.raises(TypeError) as caught:
        collect_options("Mine", {option})
    assert "hunter2" not in f"{option!r} {caught.value} {caught.value.__context__}"
