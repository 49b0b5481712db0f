"""A notebook is read and edited as cells."""

import base64
import json

import pytest

from acp_runtime.base.errors import Failure

pytestmark = pytest.mark.anyio

PLOT = {"data": {"image/png": base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(30_000)).decode(), "text/plain": ["<Fig>"]}}
ERROR = {"ename": "KeyError", "evalue": "'a'", "traceback": ["\x1b[0;31mKeyError\x1b[0m: 'a'"]}


def code(name, *source, outputs=()):
    results = {"execution_count": 1, "id": name, "metadata": {}, "outputs": list(outputs)}
    return {"cell_type": "code", **results, "source": list(source)}


def stored(*cells):
    notebook = {"cells": cells, "metadata": {"kernel": "python3"}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode() + b"\n"


FIRST, SECOND = code("a", 'x = "é"\n', "plot(x)", outputs=[PLOT]), code("b", "y", outputs=[{"text": ["hi\n"]}, ERROR])


async def test_cells_are_shown_with_their_outputs_and_plots_as_images(bench):
    bench.file("n.ipynb", stored(FIRST, SECOND))
    result = await bench.call("read_file", path="n.ipynb")
    first, second = '[cell 1: code]\nx = "é"\nplot(x)\n[output]\n[image 1]\n', "[cell 2: code]\ny\n[output]\nhi\n"
    assert result.text.startswith(f"{first}{second}KeyError: 'a'\n[Edit the cells")
    assert [image.mime_type for image in result.images] == ["image/png"]


async def test_many_plots_come_in_pages(bench):
    bench.file("n.ipynb", stored(*[FIRST] * 10))
    assert (await bench.text("read_file", path="n.ipynb")).endswith("has 10 cells. Continue with offset=9.]")
    assert len((await bench.call("read_file", path="n.ipynb", offset=9)).images) == 2


async def test_an_edit_changes_only_its_cells_source(bench):
    path = bench.file("n.ipynb", stored(FIRST, SECOND))
    await bench.call("edit_file", path="n.ipynb", old_text='"é"\nplot', new_text='"è"\nz = 1\ndraw')
    assert path.read_bytes() == stored(FIRST | {"source": ['x = "è"\n', "z = 1\n", "draw(x)"]}, SECOND)


@pytest.mark.parametrize(
    "new", ["[cell: markdown]\n# Why\n[cell 2: code]", "[cell 2: markdown]\n# Why\n[cell 3: code]"]
)
async def test_a_new_heading_adds_a_cell(bench, new):
    path = bench.file("n.ipynb", stored(FIRST, SECOND))
    await bench.call("edit_file", path="n.ipynb", old_text="[cell 2: code]", new_text=new)
    first, added, second = json.loads(path.read_bytes())["cells"]
    assert added.pop("id") not in "ab"
    assert (first, added, second) == (FIRST, {"cell_type": "markdown", "metadata": {}, "source": ["# Why"]}, SECOND)


async def test_a_cell_goes_with_its_heading(bench):
    path = bench.file("n.ipynb", stored(FIRST, SECOND))
    await bench.call("edit_file", path="n.ipynb", old_text='[cell 1: code]\nx = "é"\nplot(x)\n', new_text="")
    assert path.read_bytes() == stored(SECOND)


async def test_the_json_can_be_edited_only_so_that_it_stays_a_notebook(bench):
    path = bench.file("n.ipynb", stored(FIRST))
    with pytest.raises(Failure, match="not found"):
        await bench.call("edit_file", path="n.ipynb", old_text='"python3"', new_text='"julia')
    await bench.call("edit_file", path="n.ipynb", old_text='"python3"', new_text='"julia"')
    assert path.read_bytes() == stored(FIRST).replace(b"python3", b"julia")


@pytest.mark.parametrize("content", [b"{\n<<<<<<< HEAD\n", stored(code("a", "[cell 1: code]")), b"{\n}", b"{\n" * 9999])
async def test_what_cannot_be_shown_as_cells_is_plain_text(bench, content):
    bench.file("n.ipynb", content)
    assert (await bench.text("read_file", path="n.ipynb")).startswith("1\t{\n")
