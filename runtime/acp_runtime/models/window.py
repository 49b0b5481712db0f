"""A model whose context window is asked of its server.

The window depends on how the server was started, so no list of models has it. Ollama even cuts a request that is too
long without a word.
"""

from collections.abc import Awaitable, Callable

from acp_protocol.values.capabilities import Completion
from acp_runtime.ports.model import Listener, Model, ModelError, ModelRequest

_CRAMPED_TOKENS = 16_000  # one read of a long file nearly fills it


class ReportedWindow:
    """Calls `look_up` after each request, since a server may load the model only then, or load it again.

    `advice` says how to get a larger window.
    """

    def __init__(self, name: str, model: Model, look_up: Callable[[], Awaitable[int | None]], advice: str) -> None:
        self._name = name
        self._model = model
        self._look_up = look_up
        self._advice = advice
        self._reported: int | None = None

    @property
    def context_window(self) -> int | None:
        return min(filter(None, (self._model.context_window, self._reported)), default=None)

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        try:
            completion = await self._model.complete(request, listener)
        except ModelError as error:
            if error.reason == "context_overflow":
                await self._refresh(listener)
            raise
        await self._refresh(listener)
        return completion

    async def _refresh(self, listener: Listener) -> None:
        window = await self._look_up()
        if window and window > 0 and window != self._reported:
            self._reported = window
            if window < _CRAMPED_TOKENS:
                listener.notice(f"{self._name} has a window of only {window:,} tokens. {self._advice}")
