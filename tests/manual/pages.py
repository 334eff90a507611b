"""The manual's pages, and the blocks in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
BLOCK = re.compile(
    r'^```(?P<language>\w*)(?: title="(?P<title>.+?)")?\n(?P<text>(?s:.*?))^```', re.MULTILINE
)


def blocks(page, language):
    return [each["text"] for each in BLOCK.finditer(PAGES[page]) if each["language"] == language]


def outside_blocks(page):
    return BLOCK.sub("", PAGES[page])
