"""Passing text through the security gate before it is stored or sent. What it does not clearly pass is blocked."""

from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from acp_protocol.values.capabilities import Origin, ScreenInput, SecurityGate
from acp_protocol.values.messages import Content, Text
from acp_protocol.values.tools import Diff
from acp_runtime.base.errors import Failure
from acp_runtime.base.text import well_formed
from acp_runtime.ports.options import SessionOptions

WITHHELD = "[Withheld: the security gate blocked this text.]"


class Blocked(Failure):
    def __init__(self, why: str | None, by: str = "the security gate") -> None:
        super().__init__("blocked", f"{by} blocked this text: {why or 'it gave no reason'}")


class Screen:
    def __init__(self, gate: SecurityGate, session_id: str, agent: str) -> None:
        self._gate = gate
        self._about = session_id, agent

    async def text(self, text: str, origin: Origin) -> str:
        """Return the text, perhaps redacted, or raise `Blocked`."""
        if not text:
            return text
        text = well_formed(text)
        try:
            request = ScreenInput(*self._about, text, origin)
            screening = await self._gate.screen_input(request)
        except Failure as failure:
            raise Blocked(f"it gave no usable answer ({failure.reason})") from None  # its message may quote the text
        if screening.outcome == "pass":
            return text
        if screening.outcome == "redact" and screening.text is not None:
            return screening.text
        raise Blocked(screening.reason)

    async def text_or_placeholder(self, text: str, origin: Origin) -> str:
        """Return the screened text, or a placeholder if it is blocked. The gate's reason might quote it."""
        try:
            return await self.text(text, origin)
        except Blocked:
            return WITHHELD

    async def passes(self, text: str, origin: Origin) -> bool:
        """Return whether the gate passes the text unchanged."""
        return await self.text_or_placeholder(text, origin) == text

    async def content(self, content: tuple[Content, ...], origin: Origin) -> tuple[Content, ...]:
        return tuple([Text(await self.text(part.text, origin)) if isinstance(part, Text) else part for part in content])

    async def diffs(self, diffs: Iterable[Diff], left_out: Container[str]) -> tuple[Diff, ...]:
        """Return the diffs, perhaps redacted, without those that are blocked or whose paths are `left_out`."""
        screened = []
        for diff in (each for each in diffs if each.path not in left_out):
            with suppress(Blocked):
                old = diff.old_text and await self.text(diff.old_text, "diff")
                screened.append(replace(diff, old_text=old, new_text=await self.text(diff.new_text, "diff")))
        return tuple(screened)

    async def options(self, new: SessionOptions, old: SessionOptions | None = None) -> SessionOptions:
        """Return the options with each changed text screened, since options are stored."""
        texts = {name: getattr(new, name) for name in ("system_prompt", "extra_prompt", "title")}
        fresh = {name: text for name, text in texts.items() if text and text != getattr(old, name, None)}
        screened: dict[str, Any] = {name: await self.text(text, "context") for name, text in fresh.items()}
        return replace(new, **screened)
