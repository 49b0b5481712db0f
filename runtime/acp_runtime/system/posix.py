"""What Linux and macOS have in common."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
lazy import resource
lazy import termios

import anyio

from acp_runtime.base.concurrency import wait_in_thread

assert sys.platform != "win32"

from acp_runtime.system.watchdog import watchdog  # noqa: E402 (it does not exist on Windows)

if sys.platform == "darwin":
    from acp_runtime.system import macos as _kernel
else:
    from acp_runtime.system import linux as _kernel

HOME_VARIABLE = "HOME"
_PIPE_BYTES = 2**20  # the most that a pipe holds

run = anyio.run
wait_readable = anyio.wait_readable
return_free_memory = _kernel.return_free_memory


async def on_signal(stop: Callable[[], None], on_ctrl_c: Callable[[], None] | None = None) -> None:
    """Call `stop` on each signal to end, or `on_ctrl_c`, if given, on SIGINT."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for number in signals:
            if on_ctrl_c and number == signal.SIGINT:
                on_ctrl_c()
            else:
                stop()


async def read_typed_line() -> bytes:
    """Read a line from standard input, which must be a terminal."""
    await anyio.wait_readable(0)
    return os.read(0, 4096)


def allow_open_files(count: int) -> None:
    """Raise this process's limit on open files to `count`, or as far as the system lets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
        with suppress(ValueError):  # macOS has a lower maximum than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def resolve(cwd: str, path: str) -> str:
    """Return a file's canonical path, which the gate checks. Raises `OSError` for a spelling that could hide it."""
    return os.path.realpath(os.path.join(cwd, path))


def path_from_uri(path: str) -> str:
    """Return the path for the unquoted part of a URI after `file://`."""
    return path


def path_for_uri(path: str) -> str:
    return path


def open_without_waiting(path: str) -> int:
    """Open a resolved path for reading, safely even if a link or a FIFO has just taken the file's place."""
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)


def copy_owner(status: os.stat_result, path: str) -> None:
    """Set the group and the owner, each as far as this user may."""
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(path, owner, group)


def try_lock_byte(descriptor: int, offset: int) -> bool:
    """Lock one byte of a file for this process, unless another process has."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except BlockingIOError, PermissionError:
        return False
    return True


def unlock_byte(descriptor: int, offset: int) -> None:
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)


def try_lock_folder(folder: str) -> int | None:
    """Return a descriptor that holds a folder's lock until it is closed, or None if the lock is taken."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def find_program(name: str, folders: Sequence[str]) -> str | None:
    # A relative folder on the PATH would let the project choose the program.
    paths = (os.path.join(folder, name) for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def find_shell(env: Mapping[str, str]) -> str:
    """Return the shell that runs commands. Raises `OSError` if there is none."""
    return find_program("bash", [*os.get_exec_path(env), "/bin", "/usr/bin"]) or "/bin/sh"


def shell_arguments(line: str) -> list[str]:
    return ["-c", line]


def pipe_from_child() -> tuple[int, int]:
    """Make a pipe, and return our end and the child's."""
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    return ours, theirs


def pipe_to_child() -> tuple[int, int]:
    """Make a pipe, and return our end and the child's."""
    theirs, ours = os.pipe()
    os.set_blocking(ours, False)
    return ours, theirs


def open_terminal(rows: int, columns: int) -> tuple[int, int, list[str]]:
    """Open a pseudo-terminal that does not echo. Return our end, the child's, and the words to put before its program.

    Those make it the controlling terminal: a session's leader gets that by opening it by name.
    """
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    termios.tcsetwinsize(theirs, (rows, columns))
    attributes = termios.tcgetattr(theirs)
    attributes[3] &= ~termios.ECHO  # of the local modes
    termios.tcsetattr(theirs, termios.TCSANOW, attributes)
    return ours, theirs, ["/bin/sh", "-c", ': <>"$0"; exec "$@"', os.ttyname(theirs)]


@cache
def _read_buffer() -> memoryview:
    """Return the one read buffer. `os.read` would map and unmap one each time, and only the event loop reads pipes."""
    return memoryview(bytearray(_PIPE_BYTES))


def read_available(pipe: int) -> bytes | None:
    """Return all that is in the pipe now, which may be nothing, or None at its end."""
    buffer = _read_buffer()
    try:
        return bytes(buffer[: os.readv(pipe, [buffer])]) or None
    except BlockingIOError:
        return b""
    except OSError as error:
        if error.errno == errno.EIO:  # how a terminal ends on Linux
            return None
        raise


async def write_all(pipe: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        await anyio.wait_writable(pipe)
        rest = rest[os.write(pipe, rest) :]


@contextmanager
def ending_with_us(child: int) -> Iterator[None]:
    """Have a child that a library has started ended, if this process dies during the block."""
    watchdog.start()
    watchdog.add(child)
    try:
        yield
    finally:
        watchdog.remove(child)


class ProcessTree:
    """A leader and all that it starts, in a session of their own. The watchdog ends them if this process dies.

    Once a process is reaped, its id, and so its group's, can be reused. So only `release` reaps the leader, and nothing
    else may be called after it.
    """

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        stdio: tuple[int, int, int],
        inherited: Sequence[int],
    ) -> None:
        stdin, stdout, stderr = stdio
        self._watchdog = watchdog
        watchdog.start()
        self._leader = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            pass_fds=inherited,
        )
        watchdog.add(self._leader.pid)

    def exit_status(self) -> int | None:
        """Return the leader's status, as in `Popen.returncode`, without reaping it."""
        return self._status(os.WNOHANG)

    async def wait(self) -> None:
        """Wait until the leader has exited."""
        if (watch := _kernel.watch_exit(self._leader.pid)) is None:
            with suppress(ChildProcessError):  # it was released meanwhile
                await wait_in_thread(lambda: self._status(0))
            return
        try:
            await anyio.wait_readable(watch)
        finally:
            os.close(watch)

    def is_running(self) -> bool:
        """Return whether the leader or any of its descendants is running."""
        return self.exit_status() is None or _kernel.has_descendants(self._leader.pid)

    def end(self, *, force: bool) -> None:
        number = signal.SIGKILL if force else signal.SIGTERM
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, number)
        _kernel.signal_other_groups(self._leader.pid, number)

    def release(self) -> int | None:
        """Reap the leader, and return its exit status. If that is None, call this again later."""
        self._watchdog.remove(self._leader.pid)
        return self._leader.poll()

    def _status(self, options: int) -> int | None:
        if ended := os.waitid(os.P_PID, self._leader.pid, os.WEXITED | os.WNOWAIT | options):
            return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        return None
