import os
import re

import pytest

from tests.manual.pages import PAGES, ROOT, outside_blocks


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", outside_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the project, as a path from its top and an anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", outside_blocks(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        yield os.path.relpath(target, ROOT).replace(os.sep, "/"), anchor


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not (ROOT / path).exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - {path for path, _ in links("README.md")} == {"README.md"}
