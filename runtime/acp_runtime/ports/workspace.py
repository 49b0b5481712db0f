"""What the built-in tools need from the place where a session works.

Every path that a method takes has come from `resolve`. Any method may raise `WorkspaceError` or `OSError`, and
`read` and `update` may raise `ApprovalNeeded`.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.base import Value
from acp_runtime.base.diff import Piece, apply, delta
from acp_runtime.base.errors import Failure
from acp_runtime.base.text import Encoding, fingerprint, well_formed

# From a file's text to its new text and a report. None stands for no file.
type Revise[T] = Callable[[str | None], tuple[str | None, T]]


class ApprovalNeeded(Failure):
    """Nothing was done, because the user must first agree to this use of `path`. Try again inside `approving`."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__("denied", well_formed(why))
        self.path = path


_approved_paths: ContextVar[Collection[str]] = ContextVar("approved_paths", default=())


@contextmanager
def approving(paths: Collection[str]) -> Iterator[None]:
    """Let what this task does in the block use `paths` without raising `ApprovalNeeded`."""
    token = _approved_paths.set(paths)
    try:
        yield
    finally:
        _approved_paths.reset(token)


def require_approval(path: str, why: str) -> None:
    if path not in _approved_paths.get():
        raise ApprovalNeeded(path, why)


class Excerpt(Struct, frozen=True):
    text: str
    version: str | None  # the fingerprint of the whole file's text, or None if it cannot be edited
    total_bytes: int
    total_lines: int | None  # None if the file is too large to count them


class FileForm(Struct, frozen=True):
    """What a file is apart from its text."""

    mode: int
    encoding: Encoding
    is_binary: bool


class Search(Struct, frozen=True):
    root: str
    glob: str | None
    regex: str | None  # None lists files rather than lines
    max_bytes: int
    roots: tuple[str, ...]  # the session's
    with_secrets: bool = False  # whether to search secret files too
    context_lines: int = 0  # to show before and after each match
    files_only: bool = False  # whether to list the files that match, and not their lines


class Hits(Struct, frozen=True):
    lines: list[str]  # `path` or `path:line:text`, in the order of their paths
    complete: bool
    ignored: list[str] = []  # when there are no lines, what was skipped, nearest first
    links: list[str] = []  # likewise


class Launch(Struct, frozen=True):
    line: str
    call: str
    environment: Mapping[str, str]  # on top of the workspace's own
    roots: tuple[str, ...]
    report: Callable[[str], Awaitable[None]]  # tells the user and the model what the sandbox took back
    sandboxed: bool = False
    read_only: bool = False  # with `sandboxed`: it only reads, and sees no more than `read_file` may
    background: bool = False
    terminal: bool = False  # it runs on a pseudo-terminal, and takes input


class Command(Protocol):
    async def wait(self) -> int:
        """Return the exit code, once the shell has exited. Cancelling this ends the command and all that it started."""

    async def terminate(self) -> None:
        """End all that it started, also after the shell has exited."""

    async def send(self, keys: bytes) -> None:
        """Type at its terminal, waiting until all has been taken. Only for a launch with `terminal`."""

    def redact(self, text: str) -> str:
        """Return text that was made from its output, without secrets. It may be called in any thread."""


class ObservedCommand:
    """A command that calls `on_end` when its `wait` is over, however that comes."""

    def __init__(self, command: Command, on_end: Callable[[], None]) -> None:
        self._command, self._on_end = command, on_end
        self.terminate, self.send, self.redact = command.terminate, command.send, command.redact

    async def wait(self) -> int:
        try:
            return await self._command.wait()
        finally:
            self._on_end()


class Workspace(Protocol):
    def resolve(self, path: str) -> str:
        """Return the absolute path, with links resolved. The file need not exist."""

    def is_restricted(self, path: str, roots: Sequence[str]) -> bool:
        """Return whether a rule or a secret keeps the path from being read unasked, wherever it is."""

    async def read_bytes(self, path: str, max_bytes: int) -> bytes:
        """Return the first bytes of a file of any kind, as it is on disk."""

    async def read(self, path: str, first_line: int, max_bytes: int) -> Excerpt:
        """Return a file's text from the start of a line, cut after about `max_bytes`."""

    async def list_folder(self, path: str, roots: Sequence[str]) -> list[str]:
        """Return the sorted names in a folder, with a slash after those of folders, without what a rule hides."""

    async def update[T](
        self, path: str, revise: Revise[T], *, dry_run: bool = False, like: FileForm | None = None
    ) -> T:
        """Replace a file's text with what `revise` makes of it, and return its report.

        Updates of one file take turns, and each happens whole or not at all. `revise` may run in another thread. Its
        text holds the file's byte order mark and line ends, and lone surrogates in place of invalid bytes. A new file
        gets the form `like`. A binary file is refused, unless that is binary too.
        """

    async def unsaved_text(self, path: str) -> str | None:
        """Return a file's text if an editor holds changes to it that are not on disk."""

    async def search(self, search: Search) -> Hits:
        """Find files, or lines in them, leaving out what git would ignore and what is hidden."""

    def in_sandbox_tmp(self, path: str, roots: Sequence[str]) -> str | None:
        """Return where the file is that sandboxed commands know by this path, if it is in their private /tmp."""

    def has_sandbox(self) -> bool:
        """Return whether commands can be sandboxed. If not, a sandboxed launch is refused."""

    async def start(self, launch: Launch, on_output: Callable[[bytes], None]) -> Command:
        """Start a shell command. `on_output` takes its stdout and stderr until `wait` ends, with secrets redacted."""

    async def aclose(self) -> None:
        """End every process that the session started."""


class FileChange(Value, frozen=True):
    """An edit of one file. It holds only the lines that the edit removed."""

    path: str
    before: str | None  # a fingerprint, or None if the file was created
    after: str
    reverse: tuple[Piece, ...] | None  # the old text in terms of the new, or None if it is withheld

    @classmethod
    def between(cls, path: str, old: str | None, new: str) -> FileChange:
        if old is None:
            return cls(path, None, fingerprint(new), ())
        return cls(path, fingerprint(old), fingerprint(new), delta(new, old))

    @property
    def removed_text(self) -> str:
        return well_formed(apply("", self.reverse or ()))

    def without_text(self) -> FileChange:
        return replace(self, reverse=None)
