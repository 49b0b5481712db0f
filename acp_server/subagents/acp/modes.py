"""Keeping an agent's mode in step with its session's, where their names match."""

from typing import get_args

import anyio

from acp_protocol.acp.v1 import Modes
from acp_protocol.values.tools import Mode
from acp_server.subagents.acp.connection import Connection

_STRICTEST_FIRST: tuple[str, ...] = get_args(Mode)


def _allows_more(mode: str, than: str) -> bool:
    return (
        mode in _STRICTEST_FIRST
        and than in _STRICTEST_FIRST
        and _STRICTEST_FIRST.index(mode) > _STRICTEST_FIRST.index(than)
    )


class AgentModes:
    def __init__(self, connection: Connection, remote: str, modes: Modes) -> None:
        self._connection, self._remote = connection, remote
        self.offered = {mode.id for mode in modes.available_modes}
        self._current = self._initial = modes.current_mode_id
        self._setting = anyio.Lock(fast_acquire=True)

    def must_reset(self, current: str, ours: Mode) -> bool:
        """Record the mode that the agent reports, and return whether it must be set back."""
        self._current = current
        return not self._setting.locked() and not _allows_more(ours, current) and self._wanted(ours) != current

    async def follow(self, ours: Mode) -> None:
        async with self._setting:
            if (wanted := self._wanted(ours)) != self._current:
                await self._connection.ask_with_timeout(
                    "session/set_mode", {"sessionId": self._remote, "modeId": wanted}
                )
                self._current = wanted

    def _wanted(self, ours: Mode) -> str:
        """Return the mode to put the agent in: ours, if it has it.

        Otherwise a mode that allows more is replaced by the next stricter one that can work, or by the initial one.
        """
        if ours in self.offered:
            return ours
        if not _allows_more(self._current, ours):
            return self._current
        stricter = reversed(_STRICTEST_FIRST[_STRICTEST_FIRST.index("ask") : _STRICTEST_FIRST.index(ours)])
        return next((mode for mode in stricter if mode in self.offered), self._initial)
