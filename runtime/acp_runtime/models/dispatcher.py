"""Chooses between a model's native tool calls and calls as text, and remembers the choice."""

import re
from collections.abc import Awaitable, Callable

from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import Usage, text_of
from acp_protocol.values.tools import ToolSpec
from acp_runtime.ports.model import Listener, MalformedReply, Model, ModelError, ModelRequest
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
# How chat templates open a call: Hermes and Qwen, Qwen Coder, Claude, Mistral, and the special tokens of the others.
_CALL_MARKUP = (
    r"(?m)^[ \t]*(<tool_call>|<function[= ]|<invoke name=|\[TOOL_CALLS]|<[|\uff5c](tool.?call|DSML|python_tag))"
)
_CODE_BLOCK = r"(?ms)^[ \t]*```.*?(^[ \t]*```|\Z)"
_MARKUP_CHARACTERS = 200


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
            if model is self._native:
                self._check_for_markup(request, completion)
            return completion
        except ModelError as error:
            lacks = error.reason == "model_rejected" and re.search(_NO_TOOL_SUPPORT, error.said, re.IGNORECASE)
            if not (lacks and self._auto and model is self._native):
                raise
        self._fall_back(listener)
        return await self._model.complete(request, listener)

    def _check_for_markup(self, request: ModelRequest, completion: Completion) -> None:
        """Raise `MalformedReply` if the reply is a call that the server failed to parse and left as text."""
        if completion.stop_reason != "completed" or completion.message.calls:
            return
        if markup := _unparsed_call(text_of(completion.message.content), request.tools):
            request.on_unfinished(completion.usage or Usage())
            raise MalformedReply(
                "model_unavailable",
                f"{self._name} wrote a tool call as text, which its server did not parse.",
                'If that keeps happening, set tool_dispatcher = "xml" for the provider.',
                said=f"it was written as text, and not as a native tool call: {markup}",
            )

    def _fall_back(self, listener: Listener) -> None:
        if self._model is self._native:  # another session may have found out meanwhile
            self._use_text("xml")
            listener.notice(f"{self._name} has no native tool calls, so it writes them as text.")

    def _use_text(self, dialect: str) -> None:
        self._model, self._takes_tools = TextCalls(self._native, dialect), None


def _unparsed_call(text: str, tools: tuple[ToolSpec, ...]) -> str | None:
    """Return the start of a call's markup, if it opens a line outside any code block and names one of the tools."""
    if not tools or ("<" not in text and "[TOOL_CALLS]" not in text):
        return None
    prose = re.sub(_CODE_BLOCK, "", text)
    if found := re.search(_CALL_MARKUP, prose):
        markup = prose[found.start(1) : found.start(1) + _MARKUP_CHARACTERS]
        if {tool.name for tool in tools}.intersection(re.findall(r"[\w-]+", markup, re.ASCII)):
            return markup
    return None
