"""A child of a session."""

from acp_client.connection import Connection
from acp_client.inputs import Prompt, as_input
from acp_client.results import Output, Result
from acp_protocol.sdk import methods
from acp_protocol.values.progress import TurnResult


class AsyncSubagent[T = str]:
    def __init__(self, connection: Connection, subagent_id: str, output: Output[T]) -> None:
        self.id = subagent_id
        self._connection, self._output = connection, output

    async def wait(self) -> Result[T]:
        """Wait until it is idle, and return its latest result. Raises `TurnFailed` if that is an error."""
        ended = await self._connection.request(methods.SUBAGENT_WAIT, methods.AboutSubagent(self.id))
        text = ended.last_assistant_message
        return self._output.result(TurnResult(ended.stop_reason, text, ended.usage, ended.structured, ended.error))

    async def send(self, prompt: Prompt) -> None:
        """Send a message, which steers the subagent if it is busy and otherwise starts its next turn."""
        params = methods.SendToSubagent(self.id, as_input(prompt), self._output.schema)
        await self._connection.request(methods.SUBAGENT_SEND, params)

    async def cancel(self) -> None:
        """Cancel it and all its descendants."""
        await self._connection.request(methods.SUBAGENT_CANCEL, methods.AboutSubagent(self.id))
