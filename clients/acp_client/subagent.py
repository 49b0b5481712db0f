"""A child of a session."""

from collections.abc import AsyncIterator

from acp_client.connection import Connection
from acp_client.events import Event, Recording
from acp_client.inputs import Prompt, as_input
from acp_client.results import MAX_CORRECTIONS, Output, Result, combined
from acp_protocol.sdk import methods
from acp_protocol.values.progress import TurnResult


class AsyncSubagent[T = str]:
    """A subagent. Iterate over it for the events of its latest work, until it is idle."""

    def __init__(self, connection: Connection, subagent_id: str, output: Output[T], events: Recording) -> None:
        self.id = subagent_id
        self._connection, self._output, self._events = connection, output, events
        self._corrections = 0

    def __aiter__(self) -> AsyncIterator[Event]:
        return aiter(self._events)

    async def wait(self) -> Result[T]:
        """Return its latest result, once it is idle. Raises `TurnFailed` if that is an error.

        An answer that a validator of its type refuses is sent back to it, up to twice for each prompt.
        """
        ended = await self._wait()
        while self._corrections < MAX_CORRECTIONS and (correction := self._output.correction(ended)):
            self._corrections += 1
            await self._send(correction)
            ended = combined(ended, await self._wait())
        return self._output.result(ended)

    async def send(self, prompt: Prompt) -> None:
        """Steer it if it is busy, or else set it to work again."""
        self._corrections = 0
        await self._send(prompt)

    async def diff(self) -> methods.SessionDiff:
        """Return the work of an isolated subagent that has not been merged."""
        return await self._connection.request(methods.SESSION_DIFF, methods.AboutChanges(self.id))

    async def cancel(self) -> None:
        """Cancel it and all its descendants."""
        await self._connection.request(methods.SUBAGENT_CANCEL, methods.AboutSubagent(self.id))

    async def _wait(self) -> TurnResult:
        ended = await self._connection.request(methods.SUBAGENT_WAIT, methods.AboutSubagent(self.id))
        shared = {name: getattr(ended, name) for name in TurnResult.__struct_fields__ if name != "text"}
        return TurnResult(text=ended.last_assistant_message, **shared)

    async def _send(self, prompt: Prompt) -> None:
        params = methods.SendToSubagent(self.id, await as_input(prompt), self._output.schema)
        await self._connection.request(methods.SUBAGENT_SEND, params)
