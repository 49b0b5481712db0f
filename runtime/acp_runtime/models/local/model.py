"""A model whose server is a worker of ours, started by the first request and again after it has died."""

import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from typing import IO

import anyio
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from acp_protocol.values.capabilities import Completion
from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import MissingExtra
from acp_runtime.models.api import encode
from acp_runtime.models.http import HttpClient
from acp_runtime.models.local import progress
from acp_runtime.models.local.reports import Downloading, Failed, Loading, Report, Serving, WorkerConfig
from acp_runtime.models.lookups import Lookups
from acp_runtime.models.providers import Provider, missing_local_modules
from acp_runtime.ports.model import Listener, Model, ModelError, ModelRequest
from acp_runtime.system.processes import ServerProcess, exit_code

_WORKER = sys.executable, "-P", "-m", "acp_runtime.models.local.worker"  # -P: import nothing from the workspace
_REPORT = msgspec.json.Decoder[Report](Report)
_MAX_REPORT_BYTES = 1 << 20
_MAX_LOG_BYTES = 4000


class _Died(ModelError):
    """The worker ended while it had a request."""


class LocalModel:
    """A GGUF model, served by a worker process. `connect` makes the client for a provider and its key."""

    def __init__(
        self, name: str, provider: Provider, connect: Callable[[Provider, str], Model], http: HttpClient, terminal: bool
    ) -> None:
        if absent := missing_local_modules():
            raise MissingExtra(name, "local", f"there is no {absent[0]}")
        self.context_window = provider.context_window
        self._name, self._provider, self._connect, self._http, self._terminal = name, provider, connect, http, terminal
        self._starting = anyio.Lock(fast_acquire=True)
        self._owned = AsyncExitStack()
        self._running: tuple[ServerProcess, Model] | None = None

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        try:
            return await self._ask(request, listener)
        except _Died as death:  # one more try and no more: loading is slow, and the request may be the cause
            listener.retrying(f"{death.message} Starting it again.")
        return await self._ask(request, listener)

    async def aclose(self) -> None:
        self._running = None
        with anyio.CancelScope(shield=True):
            await self._owned.aclose()

    async def _ask(self, request: ModelRequest, listener: Listener) -> Completion:
        async with self._starting:
            if self._running is None or self._running[0].exit_status() is not None:
                await self.aclose()
                try:
                    self._running = await self._start(listener)
                except BaseException:
                    await self.aclose()
                    raise
            worker, model = self._running
        async with background() as tasks:
            tasks.start_soon(self._watch, worker)
            return await model.complete(request, listener)

    async def _watch(self, worker: ServerProcess) -> None:
        """Raise when the worker ends, so that the request is not retried at a port that is no longer ours."""
        code = exit_code(await worker.wait())
        raise _Died("model_unavailable", f"The process of {self._name} ended with exit code {code}.")

    async def _start(self, listener: Listener) -> tuple[ServerProcess, Model]:
        key = os.urandom(24).hex()  # other users and web pages can reach a loopback port
        log = self._owned.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        worker = ServerProcess(_WORKER, None, None, "model_unavailable", log.fileno())
        self._owned.push_async_callback(worker.terminate)
        config = WorkerConfig(self._name.partition("/")[2], self._provider.context_window or 0, key)
        with suppress(BrokenPipeError):  # its log says why
            await worker.send(encode(config) + b"\n")
        url = await self._until_serving(worker, log, listener)
        provider = msgspec.structs.replace(self._provider, api="openai-chat", base_url=f"{url}/v1")
        self.context_window = await Lookups(self._http, provider, key).context_window() or self.context_window
        return worker, self._connect(provider, key)

    async def _until_serving(self, worker: ServerProcess, log: IO[bytes], listener: Listener) -> str:
        problem = "its process ended"
        with progress.bar() if self._terminal else progress.notices(listener.notice) as show:
            async for report in _reports(worker):
                match report:
                    case Downloading():
                        show(report)
                    case Loading():
                        listener.notice(f"Loading {report.file}.")
                    case Serving():
                        return report.url
                    case Failed():
                        problem = report.problem
        raise ModelError("model_unavailable", f"{self._name} cannot be used: {problem}.{_logged_error(log)}")


async def _reports(worker: ServerProcess) -> AsyncIterator[Report]:
    lines = BufferedByteReceiveStream(worker)
    with suppress(anyio.IncompleteRead):
        while True:
            yield _REPORT.decode(await lines.receive_until(b"\n", _MAX_REPORT_BYTES))


def _logged_error(log: IO[bytes]) -> str:
    """Return llama.cpp's first error or the last line of a traceback, in brackets."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_LOG_BYTES))
    text = log.read().decode(errors="replace")
    said = re.search(r"(?m)^[\d.]+ E (.+)", text) or re.search(r"(?m)^(\w+Error\b.*)\s*\Z", text)
    return f" ({said[1].strip()})" if said else ""
