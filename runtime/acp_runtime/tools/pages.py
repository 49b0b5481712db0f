"""A web page as text for a model to read. This blocks, and runs in a worker thread."""

from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag, UnicodeDammit
from bs4.element import PageElement
from markdownify import MarkdownConverter

_UNREADABLE = "script", "style", "template", "svg", "iframe"
_MARKDOWN = MarkdownConverter(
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


def _ends_mid_line(element: PageElement) -> bool:
    has_break = isinstance(element, Tag) and (element.name == "br" or element.find("br"))
    return not has_break and bool(element.get_text().rpartition("\n")[2].strip())
