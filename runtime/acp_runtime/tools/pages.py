"""A web page as text for a model to read. It can take long, so it is called through `run_isolated`."""

from contextlib import suppress
from textwrap import indent
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag, UnicodeDammit
from bs4.element import PageElement
from lxml.etree import HTMLParser  # type: ignore[import-untyped]
from markdownify import MarkdownConverter

_UNREADABLE = "script", "style", "template", "svg", "iframe"


class _Converter(MarkdownConverter):
    def convert_li(self, item: Tag, text: str, parent_tags: set[str]) -> str:
        """Use the number that the item was given. markdownify counts its siblings, which is quadratic."""
        if not (item.parent and item.parent.name == "ol"):
            return str(super().convert_li(item, text, parent_tags))  # type: ignore[misc]
        bullet = f"{item['value']}. "
        return bullet + indent(text.strip(), " " * len(bullet)).lstrip() + "\n" if text.strip() else "\n"


_MARKDOWN = _Converter(
    heading_style="atx", escape_asterisks=False, escape_underscores=False, sup_symbol="<sup>", sub_symbol="<sub>"
)


def plain_text(data: bytes, charset: str | None, *, is_html: bool = False) -> str:
    known = [charset] if charset else []
    return UnicodeDammit(data, known, is_html=is_html, user_encodings=["utf-8"]).unicode_markup or ""


def markdown(data: bytes, charset: str | None, url: str) -> str:
    # lxml closes the tags that HTML lets authors omit, which Python's own parser does not.
    page = BeautifulSoup(plain_text(data, charset, is_html=True), "lxml")
    for element in page.find_all(_UNREADABLE):
        element.extract()
    for image in page.find_all("img"):
        image.replace_with(str(image.get("alt", "")))
    for line in page.select("pre div"):  # highlighters make one of each line, whose indentation would be lost
        line.name = "span"
        if (before := line.previous_sibling) and _ends_mid_line(before):
            line.insert_before("\n")
        if not line.find(["br", "div"]) and not line.get_text().endswith("\n"):
            line.append("\n")
    for numbered in page.find_all("ol"):
        start = str(numbered.get("start", ""))
        first = int(start) if start.isdecimal() and len(start) < 10 else 1
        for number, item in enumerate(numbered.find_all("li", recursive=False), first):
            item["value"] = str(number)
    with suppress(ValueError):
        url = urljoin(url, str(base["href"])) if (base := page.find("base", href=True)) else url
    for link in page.find_all("a", href=True):
        with suppress(ValueError):
            link["href"] = urljoin(url, str(link["href"]))
        if not link.contents and isinstance(link.next_sibling, Tag) and link.next_sibling.name == "table":
            link.string = str(link["href"])  # lxml closes a link where a table begins in it
    try:
        return str(_MARKDOWN.convert_soup(page)).strip()
    except RecursionError:  # unclosed tags nest without end
        return page.get_text("\n", strip=True)


def without_markup(data: bytes, charset: str | None) -> str:
    """Return a page's text alone. It builds no tree, so it takes linear time whatever the page's shape."""
    parser = HTMLParser(target=_TextCollector())
    parser.feed(plain_text(data, charset, is_html=True))
    return str(parser.close())


class _TextCollector:
    """Receives lxml's parsing events, and keeps the readable text with a line break at each tag."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._open_unreadable = 0

    def start(self, tag: str, attributes: object) -> None:
        self._open_unreadable += tag in _UNREADABLE
        self._pieces.append("\n")

    def end(self, tag: str) -> None:
        self._open_unreadable -= tag in _UNREADABLE
        self._pieces.append("\n")

    def data(self, text: str) -> None:
        if not self._open_unreadable:
            self._pieces.append(text)

    def close(self) -> str:
        return "\n".join(filter(None, map(str.strip, "".join(self._pieces).split("\n"))))


def _ends_mid_line(element: PageElement) -> bool:
    has_break = isinstance(element, Tag) and (element.name == "br" or element.find("br"))
    return not has_break and bool(element.get_text().rpartition("\n")[2].strip())
