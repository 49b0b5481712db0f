"""What the two commands share: getting ready to measure, and printing the figures."""

import compileall
from pathlib import Path


def compile_product():
    """Write the byte code, so that no start that is timed has to."""
    for folder in "protocol", "runtime", "clients", "acp_server":
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)


def table(title, rows):
    rows = {row: cells if isinstance(cells, dict) else {"": cells} for row, cells in rows.items()}
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [[title, *columns], ["---", *["---:"] * len(columns)]]
    lines += ([row, *(shown(cells.get(column)) for column in columns)] for row, cells in rows.items())
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def shown(figure):
    return "-" if figure is None else f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"
