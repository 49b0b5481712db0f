"""Builds a reply from a stream's events: the part that all APIs share. It does no I/O."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, Literal

import msgspec

from acp_protocol.values.base import JsonObject, decode, too_deep
from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import AssistantMessage, Part, Text, ToolUse, Usage
from acp_runtime.models.errors import Fault, printable_line
from acp_runtime.ports.model import Listener

Stop = Literal["completed", "max_tokens", "refusal"]

MAX_REPLY_CHARACTERS = 128 << 20
_MAX_EARLY_CALLS = 64  # each costs a pass over the reply
_MAX_EXPLANATION = 600
_MAX_TOKENS = 1 << 40
_TICKS_PER_DOLLAR = 10**10
_CHARACTERS_PER_TOKEN = 4
_OBJECT = msgspec.json.Decoder(JsonObject)


class Partial(msgspec.Struct, gc=False):
    """The fields that we read from a provider's JSON. Servers omit or null almost any of them."""


class Typed(Partial):
    """The type of any object."""

    type: str = ""


class CachedTokens(Partial):
    """The details of the input, in both of OpenAI's APIs."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None

    def within(self, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(input_tokens, output_tokens, self.cached_tokens or 0, self.cache_write_tokens or 0)


class Billed(Partial):
    """The fields of `usage` in which some providers say what a request cost."""

    cost: Any = None  # OpenRouter's is a number, and Perplexity's an object
    cost_details: Any = None
    is_byok: Any = None
    cost_in_usd_ticks: Any = None  # xAI

    def cost_usd(self) -> float | None:
        if (ticks := _amount(self.cost_in_usd_ticks)) is not None:
            return ticks / _TICKS_PER_DOLLAR
        cost = _amount(self.cost.get("total_cost") if isinstance(self.cost, dict) else self.cost)
        if cost is None or not self.is_byok:
            return cost
        # With the user's own key, OpenRouter's cost is only its fee, and the vendor bills the rest.
        details = self.cost_details if isinstance(self.cost_details, dict) else {}
        upstream = _amount(details.get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream


def _amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e15 else None


class Reply(ABC):
    def __init__(self, listener: Listener) -> None:
        self.size = 0  # roughly, in characters; an event that does not add to it is no sign of life
        self.stop: Stop | None = None  # set once the reply is whole, though usage may still follow
        self.ended = False  # the stream's last event has come
        self.usage: Usage | None = None
        self.cost_usd: float | None = None  # as the provider reports it
        self.hour_cache_tokens = 0
        self._written = 0  # characters of text, thoughts and arguments
        self._calls_begun = self._calls_sent = 0
        self._expect_call, self._send_call = listener.expect_call, listener.call
        self._send_text, self._send_thought = listener.text, listener.thought
        self._notice = listener.notice
        self._send = self._send_text
        self._unsent: list[str] = []
        self._kept_in: list[str] | None = None

    @abstractmethod
    def _read_event(self, event: str) -> None:
        """Read one event's data, or raise the `Fault` that it reports."""

    @abstractmethod
    def _parts(self) -> list[Part]:
        """Return what the model wrote, in order."""

    def feed(self, events: list[str]) -> None:
        """Read events that arrived together. The listener gets each run of their text as one piece."""
        try:
            for event in events:
                if self.ended:
                    break
                if event.startswith("[DONE]"):
                    self._done()
                elif event:
                    self._read_event(event)
        except msgspec.DecodeError as error:
            raise Fault(f"an event made no sense ({error}): {event}", retries=1) from None
        finally:
            self._flush()
        if self.size > MAX_REPLY_CHARACTERS:
            raise Fault(f"the reply is longer than {MAX_REPLY_CHARACTERS:,} characters", retries=0)
        if self.stop is None and self._calls_begun:
            self._expect_call()
        if self.stop is None and self._calls_sent < min(self._calls_begun - 1, _MAX_EARLY_CALLS):
            self._send_complete_calls()

    def completion(self, origin: str) -> Completion:
        if self.stop is None:
            raise Fault("the stream stopped before the reply was complete")
        parts = self._parts()
        if _nests_too_deeply(parts):
            raise Fault("the reply holds data that is nested too deeply", retries=1)
        if self.stop == "refusal":
            parts = [part for part in parts if not isinstance(part, ToolUse)]
        elif self.stop == "max_tokens":
            # Some servers close the JSON of a call that was cut off, so the last one is never to be trusted.
            parts = [
                part for part in parts if not isinstance(part, ToolUse) or (part is not parts[-1] and is_complete(part))
            ]
        usage = self.usage and _clamped(self.usage)
        hour_cache = min(max(self.hour_cache_tokens, 0), usage.cache_write_tokens if usage else 0)
        return Completion(AssistantMessage(tuple(parts), origin), usage, self.stop, self.cost_usd, hour_cache)

    def usage_so_far(self) -> Usage:
        """Return what an unfinished reply has used: the counts that have come, and an estimate of its output."""
        usage = _clamped(self.usage or Usage())
        written = math.ceil(self._written / _CHARACTERS_PER_TOKEN)
        return msgspec.structs.replace(usage, output_tokens=max(usage.output_tokens, written))

    def _send_complete_calls(self) -> None:
        """Give the listener the calls that another has followed. Only that shows that a call was not cut off."""
        parts = self._parts()
        places = [-1, *(at for at, part in enumerate(parts) if isinstance(part, ToolUse))]
        for before, at in list(pairwise(places))[self._calls_sent : self._calls_begun - 1]:
            use, leading = parts[at], parts[before + 1 : at]
            assert isinstance(use, ToolUse)
            if not is_complete(use) or _nests_too_deeply([*leading, use]):
                self._calls_sent = _MAX_EARLY_CALLS  # the rest wait for the end of the reply
                return
            self._calls_sent += 1
            self._send_call(leading, use)

    def _explain_refusal(self, why: object) -> None:
        if why:
            self._notice(f"The provider refused the request: {printable_line(str(why)[:_MAX_EXPLANATION])}")

    def _done(self) -> None:
        self.ended = True

    def _emit(self, piece: str, keep_in: list[str] | None = None, *, thought: bool = False) -> None:
        """Queue a piece. At the next flush, the listener and `keep_in` get the same string, and so share its memory."""
        send = self._send_thought if thought else self._send_text
        if send is not self._send or keep_in is not self._kept_in:
            self._flush()
            self._send, self._kept_in = send, keep_in
        self._unsent.append(piece)
        self.size += len(piece)
        self._written += len(piece)

    def _flush(self) -> None:
        if text := "".join(self._unsent):
            self._send(text)
            if self._kept_in is not None:
                self._kept_in.append(text)
        self._unsent.clear()


def _nests_too_deeply(parts: list[Part]) -> bool:
    return any(too_deep(part.opaque) for part in parts if not isinstance(part, Text))


def _clamped(usage: Usage) -> Usage:
    """Return the usage within bounds, so that a wrong count can neither lower a budget nor overflow a price."""
    sent, written, read, cached = (min(max(count, 0), _MAX_TOKENS) for count in msgspec.structs.astuple(usage))
    return Usage(max(sent, read + cached), written, read, cached)


def parse_arguments(arguments: str) -> JsonObject | None:
    """Return a call's arguments, or None if they are not a JSON object."""
    try:
        parsed = decode(_OBJECT, arguments.encode(errors="replace"))
    except msgspec.DecodeError:
        return None
    return None if too_deep(parsed) else parsed


def is_complete(call: ToolUse) -> bool:
    return parse_arguments(call.arguments) is not None
