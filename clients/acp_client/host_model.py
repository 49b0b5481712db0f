"""A model that the host serves itself, so that its keys never reach the server."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import aclosing
from itertools import groupby
from typing import Protocol

from anyio import from_thread

from acp_client.callbacks import invoke
from acp_protocol.methods import Notification
from acp_protocol.sdk.host import MODEL_DELTA, ModelDelta
from acp_protocol.values.capabilities import Complete, Completion
from acp_protocol.values.messages import AssistantMessage, Part, Reasoning, Text, ToolUse, Usage

Take = Callable[[object], Coroutine[object, object, None]]


class DeltaSink(Protocol):
    """Takes the pieces of a reply: the connection, or the server itself for a plugin's model."""

    def notify(self, method: Notification[ModelDelta], params: ModelDelta, /) -> None: ...

    async def drain(self) -> None: ...


class HostModel:
    """Serves a model from the user's `complete`, which returns one piece or yields many.

    A piece is a `str` of text, `Reasoning`, a `ToolUse` or the `Usage`, and together they make the reply. A
    `Completion` or an `AssistantMessage` is the whole reply instead.
    """

    def __init__(self, complete: Callable[[Complete], object], peer: DeltaSink) -> None:
        self._complete, self._peer = complete, peer

    async def complete(self, request: Complete) -> Completion:
        parts: list[Part] = []
        usage: Usage | None = None
        message: AssistantMessage | None = None
        whole: Completion | None = None

        async def take(piece: object) -> None:
            nonlocal usage, message, whole
            match piece:
                case str(text) | Text(text):
                    parts.append(Text(text))
                    self._peer.notify(MODEL_DELTA, ModelDelta(request.request, text=text))
                case Reasoning(text):
                    parts.append(piece)
                    self._peer.notify(MODEL_DELTA, ModelDelta(request.request, thought=text))
                case ToolUse():
                    parts.append(piece)
                case Usage():
                    usage = piece
                case AssistantMessage():
                    message = piece
                case Completion():
                    whole = piece
                case _:
                    raise TypeError(f"{type(piece).__name__} is not a piece of a model's reply")
            await self._peer.drain()

        await _consume(await invoke(self._complete, request), take)
        return whole or Completion(message or AssistantMessage(tuple(_joined(parts))), usage)


async def _consume(reply: object, take: Take) -> None:
    if isinstance(reply, AsyncGenerator):
        async with aclosing(reply):
            async for piece in reply:
                await take(piece)
    elif isinstance(reply, Iterator):
        await invoke(_iterate, reply, take)
    else:
        await take(reply)


def _iterate(pieces: Iterator[object], take: Take) -> None:
    """Read all the pieces in one thread, since a generator may hold objects that are bound to its thread."""
    try:
        for piece in pieces:
            from_thread.check_cancelled()
            from_thread.run(take, piece)
    finally:
        if isinstance(pieces, Generator):
            pieces.close()


def _joined(parts: list[Part]) -> Iterator[Part]:
    for _, group in groupby(parts, type):
        texts = []
        for part in group:
            if isinstance(part, ToolUse):
                yield part
                continue
            texts.append(part.text)
            if isinstance(part, Reasoning) and part.opaque is not None:  # a signature ends the block that it signs
                yield Reasoning("".join(texts), part.opaque)
                texts = []
        if texts:
            yield Text("".join(texts)) if isinstance(part, Text) else Reasoning("".join(texts))
