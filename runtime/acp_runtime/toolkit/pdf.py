"""The text of a PDF's pages. It can take long, so it is called through `run_isolated`."""

import io
import logging

from pypdf import PdfReader
from pypdf.errors import FileNotDecryptedError

from acp_runtime.base.errors import Failure
from acp_runtime.base.output import head
from acp_runtime.base.text import well_formed

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it reports every flaw that it works around


def read_pages(data: bytes, name: str, first: int, max_pages: int | None, max_bytes: int) -> str:
    try:
        return _read(PdfReader(io.BytesIO(data)), name, first, max_pages, max_bytes)
    except Failure:
        raise
    except FileNotDecryptedError:
        problem = "is encrypted, and needs a password"
    except Exception as error:  # a damaged file raises all kinds
        problem = f"is not a PDF that can be read: {head(well_formed(str(error)), 200)}"
    raise Failure("invalid_input", f"{name} {problem}.")


def _read(reader: PdfReader, name: str, first: int, max_pages: int | None, room: int) -> str:
    total = len(reader.pages)
    if first > total:
        raise Failure("invalid_input", f"Page {first} is past the end: {name} ends at page {total}.")

    shown: list[str] = []
    has_text = False
    for number in range(first, total + 1)[:max_pages]:
        text = well_formed(reader.pages[number - 1].extract_text()).strip()
        page = f"[Page {number} of {total}]\n{text}".rstrip()
        if len(page.encode()) > room:
            if shown:
                break
            page = f"{head(page, room)}\n[The page is cut here.]"
        shown.append(page)
        has_text = has_text or bool(text)
        room -= len(page.encode()) + 1
    following = first + len(shown)
    if not has_text:
        shown = [f"[{name} has no text on pages {first} to {following - 1}. They may be scanned, and need OCR.]"]
    if following <= total:
        shown.append(f"[More follows from page {following}. Continue with offset={following}.]")
    return "\n".join(shown)
