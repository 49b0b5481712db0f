"""Shows a download's progress: a bar on a terminal, and elsewhere a notice for each tenth."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich import console, progress

from acp_runtime.models.local.reports import Downloading

Show = Callable[[Downloading], None]


@contextmanager
def notices(notice: Callable[[str], None]) -> Iterator[Show]:
    told: dict[str, int] = {}

    def show(update: Downloading) -> None:
        tenths = 10 * update.done // update.total
        if tenths > told.get(update.file, -1):
            told[update.file] = tenths
            notice(f"Downloading {update.file}: {10 * tenths}% of {update.total / 1e6:,.0f} MB.")

    yield show


@contextmanager
def bar() -> Iterator[Show]:
    name = progress.TextColumn("{task.description!r}", markup=False)
    figures = progress.DownloadColumn(), progress.TransferSpeedColumn(), progress.TimeRemainingColumn()
    bars = progress.Progress(name, progress.BarColumn(), *figures, console=console.Console(stderr=True), transient=True)
    task = bars.add_task("")

    def show(update: Downloading) -> None:
        bars.update(task, description=update.file, completed=update.done, total=update.total)
        bars.start()

    try:
        yield show
    finally:
        bars.stop()
