"""Chooses between a model's native tool calls and calls as text, and remembers the choice."""

import re
from collections.abc import Awaitable, Callable

from acp_protocol.values.capabilities import Completion
from acp_runtime.ports.model import Listener, Model, ModelError, ModelRequest
lazy from acp_runtime.models.text_calls.model import TextCalls

_DIALECTS = "xml", "pformat"
_CHOICES = "auto", "native", *_DIALECTS

_NO_TOOL_SUPPORT = (
    r"does not support tools"  # Ollama
    r"|tool choice requires --enable-auto-tool-choice"  # vLLM
    r"|tools param requires --jinja|unsupported param: tools"  # llama.cpp
    r"|no endpoints found that support tool use"  # OpenRouter
    r"|(function|tool)[ _](calling|use)\W{0,2}is not (enabled|supported)|not support (function calling|tool use)"
)


class Dispatcher:
    """A model that falls back to calls as text when its server has no native tool calls.

    `takes_tools` asks a server that would ignore tools rather than refuse them. It returns None if there is no answer.
    """

    def __init__(
        self, name: str, model: Model, choice: str, takes_tools: Callable[[], Awaitable[bool | None]] | None = None
    ) -> None:
        self._name = name
        self._native = self._model = model
        self._unknown_choice = None if choice in _CHOICES else choice
        self._auto = choice not in ("native", *_DIALECTS)
        self._takes_tools = takes_tools if self._auto else None
        if choice in _DIALECTS:
            self._use_text(choice)

    @property
    def context_window(self) -> int | None:
        return self._native.context_window

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        if self._unknown_choice is not None:
            choice, self._unknown_choice = self._unknown_choice, None
            listener.notice(f"tool_dispatcher {choice!r} is not one of {', '.join(_CHOICES)}, so auto is used.")
        if self._takes_tools and request.tools and await self._takes_tools() is False:
            self._fall_back(listener)
        model = self._model
        try:
            completion = await model.complete(request, listener)
            if request.tools:  # the server is up, so asking it again would tell us nothing new
                self._takes_tools = None
            return completion
        except ModelError as error:
            lacks = error.reason == "model_rejected" and re.search(_NO_TOOL_SUPPORT, error.said, re.IGNORECASE)
            if not (lacks and self._auto and model is self._native):
                raise
        self._fall_back(listener)
        return await self._model.complete(request, listener)

    def _fall_back(self, listener: Listener) -> None:
        if self._model is self._native:  # another session may have found out meanwhile
            self._use_text("xml")
            listener.notice(f"{self._name} has no native tool calls, so it writes them as text.")

    def _use_text(self, dialect: str) -> None:
        self._model, self._takes_tools = TextCalls(self._native, dialect), None
