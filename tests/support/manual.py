"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def examples(page, language):
    """Return the page's code blocks in that language."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGES[page].read_text())


def prose(path):
    """Return a Markdown file's text without its code blocks."""
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text())
