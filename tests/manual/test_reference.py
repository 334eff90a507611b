import pytest

from scripts import reference


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_committed_page_is_current(name):
    committed = (reference.FOLDER / name).read_text(encoding="utf-8")
    assert committed == reference.render(name), "run `python3 scripts/dev.py docs`"


def test_the_folder_holds_no_other_page():
    assert {path.name for path in reference.FOLDER.iterdir()} == set(reference.PAGES)


@pytest.mark.parametrize("name", ["sdk.md", "rest.md"])
def test_every_method_and_route_has_a_note(name):
    lines = reference.render(name).splitlines()
    assert [line for line in lines if line.endswith("|  |")] == [], "give each a docstring"
