"""What the turn loop needs from a model."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import Effort, Message, Part, ToolUse, Usage
from acp_protocol.values.tools import ToolSpec
from acp_runtime.base.errors import Failure

Reason = Literal["model_auth", "context_overflow", "request_too_large", "model_rejected", "model_unavailable"]
TOO_LONG: tuple[Reason, ...] = "context_overflow", "request_too_large"


BYTES_PER_TOKEN = 4  # of UTF-8, since other scripts take more tokens for a character

# An overflow is nearly always put as a measure of the input and a word for too much. The turn loop tests for the rest.
_INPUT_SIZE = (
    r"context[_ ](window|length|size|limit)|(prompt|input)s?\W{1,2}(tokens?|length)|model (length|token limit)"
)
_TOO_MUCH = r"exceed|overflow|too (long|large|many)|(longer|greater|larger|more) than|maximum|of only|(must|should) be"
_OVERFLOW = (
    r"(prompt|input|conversation) (is |was )?(too (long|large)|exceeds)|too many (input )?tokens"
    r"|reduce the length of the messages"
)
_RATE_LIMIT = r"rate.?limit|throttl|per.min"


def names_overflow(wording: str) -> bool:
    """Return whether an error says that the request is longer than the model's window."""

    def says(pattern: str) -> bool:
        return re.search(pattern, wording, re.IGNORECASE) is not None

    return (says(_OVERFLOW) or (says(_INPUT_SIZE) and says(_TOO_MUCH))) and not says(_RATE_LIMIT)


class Entry:
    """A message in a history, with its wire form, which is worked out once and not once per request.

    `prefix_changed` says that something before the message has changed since it was written. Reasoning that a provider
    has bound to what came before it is then void.
    """

    __slots__ = ("_encoded", "_encoder", "_translated", "message", "prefix_changed")

    def __init__(self, message: Message, *, prefix_changed: bool = False) -> None:
        self.message = message
        self.prefix_changed = prefix_changed
        self._encoder: object = None
        self._encoded = b""
        self._translated: tuple[object, Entry] | None = None

    def encoded(self, encoder: Callable[[Entry, Message | None], bytes], previous: Message | None) -> bytes:
        """Return the wire form. `previous` is the message before this one."""
        if self._encoder is not encoder:
            self._encoded, self._encoder = encoder(self, previous), encoder
        return self._encoded

    def translated(self, form: object, translate: Callable[[Message], Message]) -> Entry:
        """Return the message in another form, as an entry that is kept and so keeps its own wire form."""
        if self._translated is None or self._translated[0] is not form:
            self._translated = form, Entry(translate(self.message), prefix_changed=self.prefix_changed)
        return self._translated[1]


class ByToolSet[T]:
    """Caches a value for each recent set of tools. Schemas are not hashable, but identical ones compare quickly."""

    def __init__(self, work_out: Callable[[tuple[ToolSpec, ...]], T]) -> None:
        self._work_out = work_out
        self._latest: deque[tuple[tuple[ToolSpec, ...], T]] = deque(maxlen=8)

    def __getitem__(self, tools: tuple[ToolSpec, ...]) -> T:
        for known, value in self._latest:
            if known == tools:
                return value
        self._latest.appendleft((tools, value := self._work_out(tools)))
        return value


class ModelRequest(Struct, frozen=True):
    """A request for one reply. Every call in `history` has its result, and the last message is not the model's."""

    session_id: str
    agent: str
    system_prompt: str
    tools: tuple[ToolSpec, ...]
    history: Sequence[Entry]
    effort: Effort | None = None  # None leaves it to the provider
    root_id: str | None = None  # the session that the client opened, if this is one of its subagents or itself
    # Told of each attempt that was cancelled or broke off, since providers bill those too. Unknown input is 0.
    on_unfinished: Callable[[Usage], None] = lambda usage: None
    # Told that the provider refused the history's signed reasoning, and that the request goes again without it.
    on_reasoning_refused: Callable[[], None] = lambda: None
    output_schema: JsonObject | None = None  # of the turn's final answer
    wants_answer: bool = False  # the model has done its work, and only the final answer is missing


class Listener(Protocol):
    """Receives a reply as it streams."""

    def text(self, piece: str) -> None: ...

    def thought(self, piece: str) -> None: ...

    def expect_call(self) -> None:
        """Get ready for tools: the model has begun a call, and is still writing."""

    def call(self, parts: Sequence[Part], use: ToolUse) -> None:
        """Take a call that is complete while the reply goes on, with the parts between it and the call before."""

    def notice(self, message: str) -> None:
        """Tell the user something that is no part of the reply."""

    def retrying(self, why: str) -> None:
        """Discard what was received so far, since another attempt follows. Raises `ModelError` to forbid that."""

    async def drain(self) -> None:
        """Wait until there is room for more."""


class ModelError(Failure):
    """The model gave no reply. The message names the provider and the cause, and holds no key.

    `model_auth`: the key is missing or refused. `context_overflow`: the request is longer than the window.
    `model_rejected`: something else in the request was refused, so sending it again is pointless.
    `model_unavailable`: retries were used up, or the reply made no sense.

    `said` is the provider's own explanation, without the model's name. `may_be_overflow` marks a failure that names no
    cause we know, so that the request's length could be the cause.
    """

    def __init__(
        self, reason: Reason, problem: str, remedy: str = "", *, said: str | None = None, may_be_overflow: bool = False
    ) -> None:
        super().__init__(reason, f"{problem} {remedy}".rstrip())
        self.problem = problem
        self.said = problem if said is None else said
        self.may_be_overflow = may_be_overflow


class MalformedReply(ModelError):
    """The model tried to call a tool, and the call could not be read. It may do better once it is told `said`."""


class ContentRefused(ModelError):
    """The provider's content policy refused the request, and would refuse any other that holds the same messages."""


class Model(Protocol):
    @property
    def context_window(self) -> int | None:
        """The window in tokens, if it is known."""

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        """Return one whole reply, or raise `ModelError`. It holds only complete calls."""


class Models(Protocol):
    def open(self, name: str) -> Model:
        """Return the model called `provider/model`, without I/O. Raises a `Failure` that says what to set."""
