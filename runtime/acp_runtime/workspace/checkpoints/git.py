"""Running git on a private repository, and finding the project's own. These calls block.

Git gets neither the project's configuration nor the user's, so it runs nothing that they name and converts no bytes.
"""

import os
import subprocess
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from anyio import from_thread
from msgspec import Struct

from acp_runtime import system
from acp_runtime.ports.checkpoints import NoCheckpoint

TIMEOUT_S = 120
_POLL_S = 0.05

_CONFIG = f"""\
[core]
repositoryformatversion = 0
filemode = {system.IS_POSIX}
symlinks = true
longpaths = true
fsync = none
compression = 1
[index]
skipHash = true
[gc]
auto = 0
"""
_ATTRIBUTES = "* -text -eol -crlf -ident -filter -working-tree-encoding\n"


class Git(Struct, frozen=True):
    """A private git directory, with the folder that it describes and the objects that it uses."""

    directory: str
    root: str
    objects: str
    borrowed: str | None = None  # the project's own objects, which are only read

    def create(self, ignored: Iterable[bytes]) -> None:
        for folder in ("refs", "info"):
            os.makedirs(os.path.join(self.directory, folder), 0o700)
        os.makedirs(self.objects, 0o700, exist_ok=True)
        self.write("HEAD", b"ref: refs/heads/none\n")
        self.write("config", _CONFIG.encode())
        self.write("info/attributes", _ATTRIBUTES.encode())
        self.write("info/exclude", b"\n".join(ignored))

    def write(self, name: str, data: bytes) -> None:
        with open(os.path.join(self.directory, name), "wb") as file:
            file.write(data)

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        timeout_s: float = TIMEOUT_S,
        variables: Mapping[str, str] = frozendict(),
    ) -> bytes:
        """Return what git prints. Raises `NoCheckpoint`."""
        if (program := system.find_program("git", os.get_exec_path())) is None:
            raise NoCheckpoint("git is not installed")
        env = {
            # Git finds the user's own ignore file by the first two.
            **{name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME", "SYSTEMROOT") if name in os.environ},
            "GIT_DIR": self.directory,
            "GIT_WORK_TREE": self.root,
            "GIT_OBJECT_DIRECTORY": self.objects,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            **variables,
        }
        cwd = self.root if os.path.isdir(self.root) else self.directory
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [program, *arguments], cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        ) as process:
            try:
                output, errors = _communicate(process, stdin, timeout_s)
            finally:
                process.kill()
        if process.returncode:
            raise NoCheckpoint(f"git failed: {errors.decode(errors='replace').strip()[-200:]}")
        return output

    def run_borrowing(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a command that only reads objects. One that writes would touch the files of those that it finds."""
        quoted = (self.borrowed or "").replace("\\", "\\\\").replace('"', '\\"')
        return self.run(*arguments, stdin=stdin, variables={"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'})

    def contents(self, ids: Collection[str]) -> dict[str, bytes]:
        """Return those of the contents that the repository has."""
        output = self.run_borrowing("cat-file", "--batch", stdin="".join(f"{each}\n" for each in ids).encode())
        found, at = {}, 0
        while at < len(output):
            line_end = output.index(b"\n", at)
            name, kind, *size = output[at:line_end].split()
            at = line_end + 1
            if kind != b"missing":
                found[name.decode()] = output[at : at + int(size[0])]
                at += int(size[0]) + 1
        return found


def _communicate(process: subprocess.Popen[bytes], stdin: bytes, timeout_s: float) -> tuple[bytes, bytes]:
    deadline, unsent = time.monotonic() + timeout_s, stdin or None
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(unsent, _POLL_S)
        unsent = None
        from_thread.check_cancelled()
    raise NoCheckpoint(f"git took more than {timeout_s:g} s to look through the files")


def names_in(output: bytes) -> list[str]:
    """Return the entries of a list that git printed with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def name_list(names: Iterable[str]) -> bytes:
    """Return a list for git to read with `-z`."""
    return os.fsencode("".join(f"{name}\0" for name in names))


class Repository(NamedTuple):
    """The project's own repository."""

    top: str
    directory: str  # of this work tree
    common: str  # what all its work trees share

    @classmethod
    def around(cls, root: str) -> Repository | None:
        """Return the repository that holds a folder. One in the home folder is for dotfiles, and does not count."""
        top = root
        while not os.path.lexists(os.path.join(top, ".git")):
            if top == (top := os.path.dirname(top)):
                return None
        directory = os.path.join(top, ".git")
        if pointer := small_file(directory).strip().removeprefix(b"gitdir: "):
            directory = os.path.join(top, os.fsdecode(pointer))
        common = os.path.join(directory, os.fsdecode(small_file(os.path.join(directory, "commondir")).strip()))
        if top == os.path.realpath(os.path.expanduser("~")) or not os.path.isdir(os.path.join(common, "objects")):
            return None
        return cls(top, os.path.realpath(directory), os.path.realpath(common))

    def index_entries(self, git: Git) -> list[str]:
        """Return the lines of `git ls-files --stage`, or none if the index is of a kind that needs the repository."""
        try:
            index = os.path.join(self.directory, "index")
            return names_in(git.run("ls-files", "-z", "--stage", variables={"GIT_INDEX_FILE": index}))
        except NoCheckpoint:
            return []


def small_file(path: str) -> bytes:
    """Return a regular file's first megabyte, or nothing."""
    if not os.path.isfile(path):
        return b""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2**20)
    return b""
