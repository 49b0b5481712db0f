"""Ollama refuses no request for its length: it drops the oldest messages without a word. So its window is asked for."""

from collections.abc import Awaitable, Callable

from acp_protocol.values.capabilities import Completion
from acp_runtime.ports.model import Listener, Model, ModelRequest

_CRAMPED_TOKENS = 16_000  # one read of a long file nearly fills it


class OllamaModel:
    """`look_up` gives the window with which the model is loaded, so it knows none before the first reply."""

    def __init__(self, name: str, model: Model, look_up: Callable[[], Awaitable[int | None]]) -> None:
        self._name, self._model, self._look_up = name, model, look_up
        self._loaded_with: int | None = None

    @property
    def context_window(self) -> int | None:
        return min(filter(None, (self._model.context_window, self._loaded_with)), default=None)

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        completion = await self._model.complete(request, listener)
        if (window := await self._look_up()) and window != self._loaded_with:
            self._loaded_with = window
            if window < _CRAMPED_TOKENS:
                listener.notice(
                    f"Ollama gives {self._name} a window of only {window:,} tokens, and cuts what does not fit. "
                    "Start it with OLLAMA_CONTEXT_LENGTH=64000."
                )
        return completion
