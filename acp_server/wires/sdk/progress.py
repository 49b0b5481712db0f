"""Sending `progress`, and the methods that follow a session."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.sdk import methods as sdk
from acp_protocol.values import progress
from acp_protocol.values.capabilities import Done
from acp_runtime import Failure, Runtime

MAX_FOLLOWERS = 10_000  # with an id, on one connection


class ProgressSender:
    """Sends events as notifications. For a `follower`, it sends only that session's, and marks them with its id."""

    def __init__(self, peer: Peer, prefix: str = "", follower: sdk.AboutFollow | None = None) -> None:
        self._peer, self._method, self._follower = peer, sdk.PROGRESS.prefixed(prefix), follower
        self.drain = peer.drain

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if self._follower and session_id != self._follower.session_id:
            return
        follow_id = self._follower.follow_id if self._follower else None
        if isinstance(event, progress.Token | progress.Thought | progress.ToolOutput | progress.JobOutput):
            self._peer.notify_text(
                self._method,
                (follow_id, replace(event, text="")),  # pieces that differ in nothing else belong together
                event.text,
                lambda text: sdk.ProgressReport(session_id, replace(event, text=text), follow_id),
            )
        else:
            self._peer.notify(self._method, sdk.ProgressReport(session_id, event, follow_id))


class FollowMethods:
    def __init__(self, runtime: Callable[[], Runtime], peer: Peer, prefix: str) -> None:
        self._runtime, self._peer, self._prefix = runtime, peer, prefix
        self._followers: dict[sdk.AboutFollow, ProgressSender] = {}

    def routes(self) -> Iterable[Route]:
        return sdk.SESSION_FOLLOW.to(self._follow), sdk.SESSION_UNFOLLOW.to(self._unfollow)

    async def _follow(self, params: sdk.FollowSession) -> Done:
        follower = sdk.AboutFollow(params.session_id, params.follow_id)
        sender = None if params.follow_id is None else self._add(follower)
        try:
            await self._runtime().follow(params.session_id, params.after_seq, sender)
        except BaseException:
            self._followers.pop(follower, None)
            raise
        return Done()

    async def _unfollow(self, params: sdk.AboutFollow) -> Done:
        if (sender := self._followers.pop(params, None)) or params.follow_id is None:
            await self._runtime().unfollow(params.session_id, sender)
        return Done()

    def _add(self, follower: sdk.AboutFollow) -> ProgressSender:
        if follower in self._followers:
            raise Failure("invalid_input", f"the followId {follower.follow_id!r} is in use")
        if len(self._followers) >= MAX_FOLLOWERS:
            raise Failure("invalid_input", f"a connection may have at most {MAX_FOLLOWERS} followers")
        self._followers[follower] = ProgressSender(self._peer, self._prefix, follower)
        return self._followers[follower]
