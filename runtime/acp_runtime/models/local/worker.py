"""The process that downloads a model and serves it on loopback, until its standard input closes.

It is no thread because `xllamacpp` holds the interpreter's lock all the while that it loads, and cannot be interrupted.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable

import msgspec

from acp_runtime.models.local.reports import Failed, Loading, Report, Serving, WorkerConfig
from acp_runtime.models.local.weights import Unavailable, locate

_ERRORS_ONLY = 1


def main() -> None:
    reports = os.dup(1)
    os.dup2(2, 1)  # llama.cpp prints to both

    def report(update: Report) -> None:
        os.write(reports, msgspec.json.encode(update) + b"\n")

    config = msgspec.json.decode(sys.stdin.buffer.readline(), type=WorkerConfig)
    watcher = threading.Thread(target=_end_with_parent, daemon=True)
    watcher.start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a download clears up after itself
    try:
        path = locate(config.source, report)
    except Unavailable as problem:
        report(Failed(str(problem)))
        return
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    report(Loading(os.path.basename(path)))
    _serve(path, config, report, watcher)


def _serve(path: str, config: WorkerConfig, report: Callable[[Report], None], watcher: threading.Thread) -> None:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.n_ctx = config.context_window
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [config.key]
    params.ui, params.verbosity = False, _ERRORS_ONLY
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        report(Failed(f"{path} cannot be loaded. Check that it is a whole GGUF file, and that it fits in memory"))
        return
    report(Serving(server.listening_address))
    watcher.join()


def _end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
