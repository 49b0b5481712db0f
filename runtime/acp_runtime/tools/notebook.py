"""A Jupyter notebook as the model reads and edits it: each cell's source under a heading such as `[cell 3: code]`."""

import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Image
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import BODY_BYTES, head, tail
from acp_runtime.base.text import BOM, well_formed
from acp_runtime.ports.tool import ToolError
from acp_runtime.toolkit import media
from acp_runtime.tools.matching import NotFound
from acp_runtime.tools.replace import Edited, rewrite, with_line_feeds

MAX_NOTEBOOK_BYTES = 32 * 2**20
MAX_IMAGES = 8  # in one result
MAX_CELL_OUTPUT_BYTES = 4000

_HEADING = r"(?m)^\[cell ?(\d*): (code|markdown|raw)\]$"
_HOW_TO_EDIT = "[Edit the cells as shown, without their outputs. A new line such as [cell: code] adds a cell.]"

type _Lines = str | list[str]


class _Output(Struct):
    text: _Lines = ""
    data: JsonObject = {}
    traceback: list[str] = []
    ename: str = ""
    evalue: str = ""


class _Cell(Struct):
    cell_type: Literal["code", "markdown", "raw"]
    source: _Lines
    outputs: list[_Output] = []


class _Draft(Struct):
    """A cell of the edited text, and the index of the stored cell that it stands for."""

    number: str
    kind: str
    source: str
    original: int | None = None


class Notebook:
    def __init__(self, text: str) -> None:
        self._text = text
        self._stored = json.loads(text.removeprefix(BOM))
        self._cells = msgspec.convert(self._stored["cells"], list[_Cell])
        self._sources = [with_line_feeds("".join(cell.source)) for cell in self._cells]

    @classmethod
    def parse(cls, text: str) -> Notebook | None:
        """Return the notebook, or None if the text is not one or its cells could not be told from their headings."""
        try:
            notebook = cls(text)
        except ValueError, TypeError, KeyError, RecursionError:
            return None
        if not notebook._sources or any(re.search(_HEADING, source) for source in notebook._sources):
            return None
        return notebook

    def show(self, first: int, limit: int | None) -> tuple[str, tuple[Image, ...]]:
        """Return as many cells as fit in a result, with their outputs, and the plots among those as images."""
        total = len(self._cells)
        if first > total:
            raise ToolError(f"Cell {first} is past the end: the notebook has {total}.")
        shown: list[str] = []
        images: list[Image] = []
        room = BODY_BYTES
        for index in range(first - 1, total)[:limit]:
            outputs, plots = _outputs(self._cells[index], len(images))
            text = well_formed(self._cell_text(index) + outputs)
            room -= len(text.encode())
            if shown and (room < 0 or len(images) + len(plots) > MAX_IMAGES):
                break
            shown.append(text)
            images += plots
        following = first + len(shown)
        rest = f"\n[The notebook has {total} cells. Continue with offset={following}.]" if following <= total else ""
        return "".join(shown) + _HOW_TO_EDIT + rest, tuple(images)

    def sources(self) -> str:
        """Return the text that edits apply to."""
        return "".join(map(self._cell_text, range(len(self._cells))))

    def with_sources(self, edited: str) -> str:
        """Return the file's new text. A cell keeps its id, metadata and outputs, and the file its layout."""
        before, *parts = re.split(_HEADING, edited)
        if before.strip():
            raise ToolError("A notebook must begin with a cell's heading, such as [cell: code].")
        drafts = [
            _Draft(number, kind, source.removeprefix("\n").removesuffix("\n"))
            for number, kind, source in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        ]
        self._find_originals(drafts)
        stored = self._stored | {"cells": [self._stored_cell(draft) for draft in drafts]}
        indent = re.match(r"\W?\{\r?\n([ \t]*)", self._text)
        escapes = self._text.isascii() and re.search(r"(?<!\\)\\u(?!00[01])", self._text) is not None
        text = json.dumps(stored, indent=indent[1] if indent else None, ensure_ascii=escapes)
        return rewrite(self._text, text + "\n" * self._text.endswith("\n"))

    def _cell_text(self, index: int) -> str:
        return f"[cell {index + 1}: {self._cells[index].cell_type}]\n{self._sources[index]}\n"

    def _find_originals(self, drafts: list[_Draft]) -> None:
        """Match cells by their source before their number, since a model may number them anew."""
        keys: list[Callable[[str, str], Hashable]] = [
            lambda number, source: (number, source),
            lambda _, source: source,
            lambda number, _: number,
        ]
        for key in keys:
            taken = {draft.original for draft in drafts}
            free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
            for index, source in enumerate(self._sources):
                if index not in taken:
                    free[key(str(index + 1), source)].append(index)
            for draft in drafts:
                if draft.original is None and (indexes := free[key(draft.number, draft.source)]):
                    draft.original = indexes.popleft()

    def _stored_cell(self, draft: _Draft) -> JsonObject:
        lines = re.findall(r"[^\n]*\n|[^\n]+", draft.source)
        if draft.original is None:
            has_ids = any("id" in each for each in self._stored["cells"])  # only from format 4.5 on
            cell: JsonObject = {"metadata": {}} | ({"id": os.urandom(4).hex()} if has_ids else {})
        else:
            cell = dict(self._stored["cells"][draft.original])
            if cell["cell_type"] == draft.kind:
                return cell if draft.source == self._sources[draft.original] else cell | {"source": lines}
        kept = {name: value for name, value in cell.items() if name in ("id", "metadata")}
        results: JsonObject = {"execution_count": None, "outputs": []} if draft.kind == "code" else {}
        return dict(sorted((kept | results | {"cell_type": draft.kind, "source": lines}).items()))


def edit_cells(text: str, edit: Callable[[str], Edited]) -> Edited:
    """Apply an edit to a notebook's cells. One that fits only the JSON, as for its metadata, applies to that."""
    if (notebook := Notebook.parse(text)) is None:
        return edit(text)
    try:
        edited = edit(notebook.sources())
    except NotFound:
        with suppress(ToolError):
            if Notebook.parse((edited := edit(text)).text) and not edited.near_lines:
                return edited
        raise
    return edited._replace(text=notebook.with_sources(edited.text))


def _outputs(cell: _Cell, images_before: int) -> tuple[str, list[Image]]:
    texts: list[str] = []
    images: list[Image] = []
    for output in cell.outputs:
        if (image := next(_images(output), None)) and len(images) < MAX_IMAGES:
            images.append(image)
            texts.append(f"[image {images_before + len(images)}]")
        else:
            texts.append(_output_text(output).rstrip("\n"))
    text = well_formed(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(texts)))
    if len(text.encode()) > MAX_CELL_OUTPUT_BYTES:
        half = MAX_CELL_OUTPUT_BYTES // 2
        text = f"{head(text, half)}\n[Cut from {len(text)} characters. Use grep for the rest.]\n{tail(text, half)}"
    return f"[output]\n{text}\n" if text else "", images


def _images(output: _Output) -> Iterator[Image]:
    for kind, data in output.data.items():
        if kind.startswith("image/"):
            try:
                yield media.checked_image(_joined(data), kind, "the plot")
            except Failure:
                continue  # such as SVG, which models do not take


def _output_text(output: _Output) -> str:
    if output.ename:
        return "\n".join(output.traceback) or f"{output.ename}: {output.evalue}"
    if output.data:
        return _joined(output.data.get("text/plain")) or f"[{', '.join(output.data)}]"
    return "".join(output.text)


def _joined(value: object) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else value if isinstance(value, str) else ""
