"""The clients that have a session open, and which of them answers its requests."""

from collections.abc import Callable
from contextlib import suppress

from acp_runtime.base.errors import Failure
from acp_runtime.core.services import Client, Services


class Clients:
    """One client answers at a time, and the session and its subagents run with that one's services."""

    def __init__(self) -> None:
        self._attached: dict[Client, Callable[[], Services]] = {}  # the next to answer is the last
        self._cwd = ""
        self.answering: Client  # once one has been attached
        self.services: Callable[[], Services]

    def __contains__(self, client: Client) -> bool:
        return client in self._attached

    def __len__(self) -> int:
        return len(self._attached)

    def attach(self, client: Client, cwd: str, *, answers: bool) -> None:
        """Add a client. Without `answers`, it answers only when no other is there to do so."""
        is_first, self._cwd = not self._cwd, cwd
        services = self._attached.get(client) or client.services_for(cwd)
        if answers or is_first:
            self._attached.pop(client, None)
            self._attached[client] = services
            self.answering, self.services = client, services
        elif client not in self._attached:
            self._attached = {client: services} | self._attached
            if self.answering not in self._attached:
                self._choose_approver()

    def detach(self, client: Client) -> None:
        """Remove a client. If it answered, the latest that can approve takes over, or else its stand-in."""
        if self._attached.pop(client, None) and client is self.answering:
            with suppress(Failure):  # with broken settings it keeps its place, so that whatever is asked is refused
                if not self._choose_approver() and client.stand_in:
                    self.answering, self.services = client.stand_in, client.stand_in.services_for(self._cwd)

    def _choose_approver(self) -> bool:
        for client, services in reversed(self._attached.items()):
            if services().host.approval:
                self.answering, self.services = client, services
                return True
        return False
