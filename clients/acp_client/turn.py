"""A turn that has been started."""

from collections.abc import AsyncIterator, Awaitable, Callable

import anyio

from acp_client.connection import Connection
from acp_client.errors import AcpError
from acp_client.events import Event, Recording
from acp_client.inputs import Prompt, as_input
from acp_client.results import Output, Result
from acp_protocol.sdk import methods
from acp_protocol.values.progress import TurnResult


class AsyncTurn[T = str]:
    """A running turn. Iterate over it for its events and its subagents'; it runs whether or not you do."""

    def __init__(
        self,
        connection: Connection,
        about: methods.AboutTurn,
        output: Output[T],
        events: Recording,
        correct: Callable[[TurnResult], Awaitable[TurnResult]] | None = None,
    ) -> None:
        self.session_id, self.id = about.session_id, about.turn_id
        self._connection, self._output, self._events = connection, output, events
        self._correct = correct
        self._corrected: TurnResult | None = None
        self._ended = anyio.Future[TurnResult | AcpError]()
        # The events end with the response, since a turn that has ended or runs elsewhere sends no `Finished`.
        connection.request_soon(methods.TURN_WAIT, about, self._end)

    def __aiter__(self) -> AsyncIterator[Event]:
        return aiter(self._events)

    async def result(self) -> Result[T]:
        """Wait for the turn to end, and return its result. Raises `TurnFailed` if it ends in an error.

        If it was started with an `output` whose validator refuses the answer, that is corrected as in `run`.
        """
        ended = await self._ended
        if isinstance(ended, AcpError):
            raise ended
        if self._correct and self._corrected is None:
            self._corrected = await self._correct(ended)
        return self._output.result(self._corrected or ended)

    async def steer(self, prompt: Prompt) -> None:
        """Add input that the model must answer, to whichever turn of the session runs. If none does, it starts one."""
        await self._connection.request(methods.TURN_STEER, methods.AddInput(self.session_id, await as_input(prompt)))

    async def inject(self, prompt: Prompt) -> None:
        """Add input that the model sees at its next step, whenever that comes."""
        await self._connection.request(methods.TURN_INJECT, methods.AddInput(self.session_id, await as_input(prompt)))

    async def cancel(self) -> None:
        """Cancel this turn, and no other."""
        await self._connection.request(methods.TURN_CANCEL, methods.CancelTurns(self.session_id, self.id))

    def _end(self, ended: TurnResult | AcpError) -> None:
        self._events.end(ended if isinstance(ended, AcpError) else None)
        self._ended.return_value = ended
