"""Keeping an agent's mode in step with its session's, as far as their names agree."""

from typing import get_args

import anyio

from acp_protocol.values.tools import Mode
from acp_server.subagents.acp.connection import Connection
from acp_server.subagents.acp.messages import Modes, Named, salvage

_BY_FREEDOM: tuple[str, ...] = get_args(Mode)


def _is_freer(mode: str, than: str) -> bool:
    return mode in _BY_FREEDOM and than in _BY_FREEDOM and _BY_FREEDOM.index(mode) > _BY_FREEDOM.index(than)


class AgentModes:
    def __init__(self, connection: Connection, remote: str, modes: Modes) -> None:
        self._connection, self._remote = connection, remote
        self.offered = {salvage(Named, mode).id for mode in modes.available_modes}
        self._current = self._initial = modes.current_mode_id
        self._setting = anyio.Lock(fast_acquire=True)

    def strayed(self, current: str, ours: Mode) -> bool:
        """Take note of the mode that the agent reports, and tell whether it must be set back."""
        self._current = current
        return not self._setting.locked() and not _is_freer(ours, current) and self._wanted(ours) != current

    async def follow(self, ours: Mode) -> None:
        async with self._setting:
            if (wanted := self._wanted(ours)) != self._current:
                await self._connection.ask_briefly("session/set_mode", {"sessionId": self._remote, "modeId": wanted})
                self._current = wanted

    def _wanted(self, ours: Mode) -> str:
        """Ours. Failing that, in place of a freer one: the next stricter that can work, or the one it came with."""
        if ours in self.offered:
            return ours
        if not _is_freer(self._current, ours):
            return self._current
        stricter = reversed(_BY_FREEDOM[_BY_FREEDOM.index("ask") : _BY_FREEDOM.index(ours)])
        return next((mode for mode in stricter if mode in self.offered), self._initial)
