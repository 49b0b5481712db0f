"""When modules are loaded, so that neither the first token nor the first tool call waits for them."""

import gc
import sys
from _thread import get_ident
lazy from importlib import import_module
lazy from threading import Thread

_MAIN_THREAD = get_ident()
_LIBRARIES = "anyio", "msgspec", "sniffio", "typing_extensions"  # all that is loaded at the start
_LOADS_LAZILY = {"acp_protocol", "acp_runtime", "acp_server", *_LIBRARIES, *sys.stdlib_module_names}
_FOR_TOOLS = (
    "acp_runtime.workspace.local",
    "acp_runtime.workspace.sandbox.reading",
    "acp_runtime.workspace.checkpoints.local",
    "acp_runtime.workspace.commands",
    "acp_runtime.permissions.command_rules",
    "acp_runtime.core.changes.tracker",
)
_preloading: list[Thread] = []  # at most one


def begin() -> None:
    """Turn garbage collection off, since importing makes no garbage, and load modules only when they are used."""
    gc.disable()
    sys.set_lazy_imports_filter(_may_be_lazy)
    sys.set_lazy_imports("all")


def end() -> None:
    """Go back to ordinary imports, and collect garbage again."""
    _import_normally()
    gc.freeze()  # later collections, even the one at exit, skip what was imported
    gc.set_threshold(20_000)  # a turn makes thousands of short-lived objects, and hardly a cycle
    gc.enable()
    sys.setswitchinterval(0.0005)  # while a thread computes, each system call of the event loop may wait this long


def preload_tools() -> None:
    """Load, once and in a thread, the 60 ms of modules for which the first command would otherwise wait."""

    def load() -> None:
        for name in _FOR_TOOLS:
            import_module(name)

    if not _preloading:
        _preloading.append(Thread(target=load, name="preload"))
        _preloading[0].start()


def _may_be_lazy(importer: str | None, imported: str, names: tuple[str, ...] | None) -> bool:
    """Return whether an import may wait until it is used.

    Any other library ends that for good, since it may rely on an import's effects. So does another thread, which is
    loading something slow in order to spare the event loop.
    """
    if importer and importer.partition(".")[0] in _LOADS_LAZILY and get_ident() == _MAIN_THREAD:
        return True
    _import_normally()
    return False


def _import_normally() -> None:
    sys.set_lazy_imports("normal")
    sys.set_lazy_imports_filter(None)
