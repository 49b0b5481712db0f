"""Windows. It follows Microsoft's and Python's documentation, and has been run only under Wine."""

import _winapi
import asyncio.windows_utils
import ctypes
import errno
import msvcrt
import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import anyio
import anyio.lowlevel
import pywintypes  # type: ignore[import-untyped]
import win32api  # type: ignore[import-untyped]
import win32job  # type: ignore[import-untyped]

from acp_runtime.base.concurrency import wait_in_thread

assert sys.platform == "win32"

_CTRL_C_EVENT = 0

HOME_VARIABLE = "USERPROFILE"
_PIPE_BYTES = 64 * 1024
_CREATE_SUSPENDED = 0x4
_KILLED = 128 + 9
_PROGRAM_SUFFIXES = ".exe", ".com", ".cmd", ".bat"
# Names that open another file than they seem to: a stream, a name that loses its last characters, or a device.
_ALIAS = re.compile(r"(?is).*:.*|.*[. ]|(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?")


def run[*Arguments, T](main: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
    """Run on the selector event loop, since pycurl cannot use the default one."""
    return anyio.run(main, *arguments, backend_options={"loop_factory": asyncio.SelectorEventLoop})


async def on_signal(stop: Callable[[], None], on_ctrl_c: Callable[[], None] | None = None) -> None:
    """Handle Ctrl-C, Ctrl-Break and a closing console, each of which arrives in a new thread."""
    token = anyio.lowlevel.current_token()

    def handle(event: int) -> bool:
        anyio.from_thread.run_sync(on_ctrl_c if on_ctrl_c and event == _CTRL_C_EVENT else stop, token=token)
        return True

    win32api.SetConsoleCtrlHandler(handle, True)
    try:
        await anyio.sleep_forever()
    finally:
        win32api.SetConsoleCtrlHandler(handle, False)


async def read_typed_line() -> bytes:
    return await wait_in_thread(lambda: os.read(0, 4096))


def return_free_memory() -> None:
    """Do nothing: the heap gives memory back by itself."""


def allow_open_files(count: int) -> None:
    """Do nothing: sockets do not count against a limit."""


def resolve(cwd: str, path: str) -> str:
    # Before the disk is touched: merely looking at a share sends the user's credentials to its server.
    drive, rest = os.path.splitdrive(whole := os.path.normpath(os.path.join(cwd, path)))
    if len(drive) > 2 and drive.casefold() != os.path.splitdrive(cwd)[0].casefold():
        raise OSError(f"{path} is a device or on another network share than the workspace. Use shell to reach it.")
    if not rest.startswith(os.sep) or not os.path.isdir(drive + os.sep):
        raise OSError(f"{path} does not start at the root of a drive that exists.")
    if any(map(_ALIAS.fullmatch, rest.split(os.sep))):
        raise OSError(f"{path} holds a name that Windows reserves, that has a colon, or that ends in a dot or space.")
    return os.path.realpath(whole)


def path_from_uri(path: str) -> str:
    return os.path.normpath(re.sub("^/(?=[A-Za-z]:)", "", path))


def path_for_uri(path: str) -> str:
    return re.sub("^(?=[A-Za-z]:)", "/", path.replace(os.sep, "/"))


def open_without_waiting(path: str) -> int:
    """Open a file for reading. No FIFO can replace it here, but a link can, and would be followed."""
    return os.open(path, os.O_RDONLY | os.O_BINARY)


def copy_owner(status: os.stat_result, path: str) -> None:
    """Do nothing: the file keeps the access list that it inherited from its folder."""


def try_lock_byte(descriptor: int, offset: int) -> bool:
    os.lseek(descriptor, offset, os.SEEK_SET)
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError:  # Wine gives no error number
        return False
    return True


def unlock_byte(descriptor: int, offset: int) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)


def try_lock_folder(folder: str) -> int | None:
    """Lock one byte of a file in the user's temporary folder, since a folder cannot be locked here."""
    descriptor = os.open(os.path.join(tempfile.gettempdir(), "acp-server.locks"), os.O_CREAT | os.O_RDWR)
    if try_lock_byte(descriptor, zlib.crc32(os.fsencode(folder.casefold())) >> 2):
        return descriptor
    os.close(descriptor)
    return None


def find_program(name: str, folders: Sequence[str]) -> str | None:
    names = [name] if name.lower().endswith(_PROGRAM_SUFFIXES) else [name + suffix for suffix in _PROGRAM_SUFFIXES]
    paths = (os.path.join(folder, each) for folder in folders if os.path.isabs(folder) for each in names)
    return next(filter(os.path.isfile, paths), None)


def find_shell(env: Mapping[str, str]) -> str:
    """Return Git's bash. The one on the PATH is often WSL's, which has other paths and processes that we cannot end."""
    git = find_program("git", os.get_exec_path(env))
    installations = [*(Path(git).parents[1:3] if git else ()), Path(env.get("PROGRAMFILES", ""), "Git")]
    if bash := find_program("bash.exe", [str(folder / "bin") for folder in installations]):
        return bash
    raise OSError("commands need Git's bash: install Git for Windows, and put git on the PATH")


def shell_arguments(line: str) -> list[str]:
    """Escape a line so that Git's bash, which splits its command line in its own way, leaves it unchanged."""
    escaped = re.sub(r"""[\\"'\x01-\x1f]""", lambda found: f"\\x{ord(found[0]):02x}", line)
    return ["-c", f"eval $'{escaped}'"]


def pipe_from_child() -> tuple[int, int]:
    """Make a named pipe, because a read or write on an anonymous one cannot be cancelled."""
    ours, theirs = asyncio.windows_utils.pipe(overlapped=(True, False), bufsize=_PIPE_BYTES)
    return msvcrt.open_osfhandle(ours, os.O_NOINHERIT), msvcrt.open_osfhandle(theirs, os.O_NOINHERIT)


def pipe_to_child() -> tuple[int, int]:
    theirs, ours = asyncio.windows_utils.pipe(duplex=True, overlapped=(False, True), bufsize=_PIPE_BYTES)
    return msvcrt.open_osfhandle(ours, os.O_NOINHERIT), msvcrt.open_osfhandle(theirs, os.O_NOINHERIT)


def open_terminal(rows: int, columns: int) -> tuple[int, int, list[str]]:
    raise OSError("a job cannot have a terminal on Windows")


async def wait_readable(pipe: int) -> None:
    """Wait with a read of zero bytes, which ends when there is data."""
    await anyio.lowlevel.checkpoint()
    with suppress(BrokenPipeError):
        await _finish(_winapi.ReadFile(msvcrt.get_osfhandle(pipe), 0, overlapped=True)[0])


def read_available(pipe: int) -> bytes | None:
    handle = msvcrt.get_osfhandle(pipe)
    try:
        if not (count := _winapi.PeekNamedPipe(handle)[-2]):
            return b""
        reading, _ = _winapi.ReadFile(handle, int(count), overlapped=True)
        reading.GetOverlappedResult(True)
    except BrokenPipeError:
        return None
    return reading.getbuffer()


async def write_all(pipe: int, data: bytes) -> None:
    await _finish(_winapi.WriteFile(msvcrt.get_osfhandle(pipe), data, overlapped=True)[0])


async def _finish(operation: _winapi.Overlapped) -> None:
    try:
        await wait_in_thread(lambda: operation.GetOverlappedResult(True))
    finally:
        operation.cancel()


@contextmanager
def ending_with_us(child: int) -> Iterator[None]:
    with closing(_new_job()) as job:
        with closing(win32api.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, child)) as process:
            win32job.AssignProcessToJobObject(job, process)
        yield


class ProcessTree:
    """A job object, which also ends when this process does. It can only be ended by force."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        stdio: tuple[int, int, int],
        inherited: Sequence[int],
    ) -> None:
        assert not inherited, "only a sandbox hands on descriptors"
        stdin, stdout, stderr = stdio
        self._job = _new_job()
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW  # it must start nothing before it is in the job
        self._leader = subprocess.Popen(
            _located(argv, cwd, env), cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, creationflags=flags
        )
        handle = int(self._leader._handle)  # type: ignore[attr-defined]
        try:
            win32job.AssignProcessToJobObject(self._job, handle)
        except pywintypes.error as error:
            self._leader.kill()
            raise ctypes.WinError(error.winerror) from None
        ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(handle))  # `Popen` keeps no handle for `ResumeThread`

    def exit_status(self) -> int | None:
        return self._leader.poll()

    async def wait(self) -> None:
        await wait_in_thread(self._leader.wait)

    def is_running(self) -> bool:
        account = win32job.QueryInformationJobObject(self._job, win32job.JobObjectBasicAccountingInformation)
        return bool(account["ActiveProcesses"])

    def end(self, *, force: bool) -> None:
        win32job.TerminateJobObject(self._job, _KILLED)

    def release(self) -> int | None:
        self._job.Close()
        return self._leader.poll()


def _new_job() -> pywintypes.HANDLE:
    job = win32job.CreateJobObject(None, "")
    limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
    limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
    return job


def _located(argv: Sequence[str], cwd: str | None, env: Mapping[str, str] | None) -> list[str]:
    """Resolve the program's path. Windows would look in our directory first, and miss a script such as `npx.cmd`."""
    name, *arguments = argv
    folders = [os.path.abspath(cwd or ".")] if os.path.dirname(name) else os.get_exec_path(env)
    if (program := find_program(name, folders)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if program.lower().endswith((".cmd", ".bat")) and re.search(r'["%&<>^|\r\n]', "".join([program, *arguments])):
        raise OSError(errno.EINVAL, 'it is a batch file, so cmd.exe would act on the " % & < > ^ or | given to it')
    return [os.path.normpath(program), *arguments]
