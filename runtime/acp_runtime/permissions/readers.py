"""The files that a command line would read, so that the gate can judge them as it judges `read_file`.

Options differ between programs and systems, so every word that names something on disk counts as a path. That finds too
much rather than too little. It cannot see what a script or an interpreter opens.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from anyio import to_thread

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.permissions.bash import SimpleCommand, simple_commands
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.command_rules import leaves_arguments_open
from acp_runtime.system.processes import Child

MAX_PATHS = 2000
_MAX_FOLDERS = 16  # in which a line may be, after its `cd`s

_OPEN_NO_FILE = {"basename", "cd", "dirname", "echo", "false", "printf", "pwd", "sleep", "tr", "true", "uname", "which"}
_READ_FILES = {
    *("awk", "base64", "bat", "cat", "cmp", "column", "comm", "cut", "file", "fold", "head", "hexdump", "jq", "less"),
    *("more", "nl", "od", "paste", "rev", "sed", "sort", "strings", "tac", "tail", "uniq", "wc", "xxd", "yq", "zcat"),
}
_READ_NAMES = {"du", "fd", "find", "ls", "realpath", "stat", "tree"}
_GREPS = {"egrep", "fgrep", "grep"}
_SEARCHERS = {"ack", "ag", "rg"}
_GIT_READERS = {"blame", "cat-file", "diff", "grep", "log", "show"}
_TAKES_NO_VALUE = re.compile(r"-[acEFhHiIlnopPqrRsuvwx]+|--|--[\w-]+=.*")
_TAKES_NO_VALUE_IN_RG = re.compile(r"-[acFHiIlnopPqsSuvwx]+|--|--[\w-]+=.*")


class _Reading(NamedTuple):
    """What one simple command would read."""

    paths: list[str]  # those that it names, resolved
    trees: list[str]  # the folders whose files it reads
    reaches: Callable[[str], bool]  # whether it would read this file in one of them
    follows_links: bool
    only_tracked: bool  # of a tree, it reads what git tracks
    is_reader: bool  # it is known to show the files that it names


class Unclear(Failure):
    def __init__(self, why: str) -> None:
        super().__init__("denied", why)


async def files_read(
    line: str, roots: Sequence[str], bounds: Bounds, *, only_readers: bool
) -> tuple[dict[str, bool], list[str]]:
    """Return the paths that a line names, and the restricted files and the links that its recursion would reach.

    With each named path comes whether a known reader names it. Besides the readers, the commands count whose arguments
    a rule could leave open. A line that cannot be analysed has none, since no rule for a command allows it.
    """
    commands = simple_commands(line) or []
    chosen = [
        each
        for each in commands
        if _program(each) not in _OPEN_NO_FILE
        if _is_reader(each) or (not only_readers and leaves_arguments_open(each, bounds.rules))
    ]
    named: dict[str, bool] = {}
    reached: list[str] = []
    for reading in await to_thread.run_sync(_readings, commands, chosen, roots[0], bounds.home) if chosen else ():
        named |= {path: reading.is_reader or named.get(path, False) for path in reading.paths}
        if reading.trees:
            reached += await _reached(reading, roots, bounds)
    return named, reached


async def _reached(reading: _Reading, roots: Sequence[str], bounds: Bounds) -> list[str]:
    trees = reading.trees
    if reading.only_tracked:
        # What git shows of secret files is redacted, and many projects track a key for their tests.
        if not (bounds.rules.deny or bounds.rules.ask):
            return []
        return await _tracked((await bounds.scan(trees, roots)).paths("unreadable"), trees[0])

    reached: list[str] = []
    seen = set(trees)
    while trees:
        scan = await bounds.scan(trees, roots)
        if not scan.complete or len(seen) > MAX_PATHS:
            raise Unclear("there are too many folders to check")
        found = scan.paths("unreadable", "store", "env", "key", "unlistable")
        reached += (path for path in found if os.path.isdir(path) or reading.reaches(path))
        links = scan.paths("link") if reading.follows_links else ()
        targets = [path for path in await to_thread.run_sync(_resolved, links) if path not in seen]
        seen.update(targets)
        reached += targets
        trees = [path for path in targets if os.path.isdir(path)]
    if len(reached) > MAX_PATHS:
        raise Unclear(f"it reaches more than {MAX_PATHS} links or restricted files")
    return reached


def _resolved(links: Sequence[str]) -> list[str]:
    return [*dict.fromkeys(map(os.path.realpath, filter(os.path.exists, links)))]


async def _tracked(paths: list[str], folder: str) -> list[str]:
    """Return those of the paths that git tracks, or all of them if it cannot say."""
    if not paths or len(paths) > MAX_PATHS or (git := system.find_program("git", os.get_exec_path())) is None:
        return paths
    argv = [git, "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z", "--", *paths]
    async with aclosing(Child(argv, folder, None)) as child:
        listing = await child.stdout.receive_all()
        if await child.wait():
            return paths
    return [os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in listing.split(b"\0") if name]


def _is_reader(command: SimpleCommand) -> bool:
    program = _program(command)
    if program == "git":
        subcommands = (word for before, word in pairwise(command.words) if before not in ("-C", "-c"))
        return next((word for word in subcommands if not word.startswith("-")), "") in _GIT_READERS
    return program == "diff" or program in _READ_FILES | _READ_NAMES | _GREPS | _SEARCHERS


def _readings(commands: list[SimpleCommand], chosen: list[SimpleCommand], cwd: str, home: str) -> list[_Reading]:
    """Return what the `chosen` ones of a line's commands would read. This blocks."""
    found, folders = [], [cwd]
    for command in commands[: max(at for at, each in enumerate(commands) if each in chosen) + 1]:
        if command in chosen:
            found.append(_reading(command, folders, home))
        if _program(command) in ("cd", "pushd", "popd"):
            folders = _after_cd(command, folders, home)
    if sum(len(each.paths) for each in found) > MAX_PATHS:
        raise Unclear(f"it names more than {MAX_PATHS} files")
    return found


def _after_cd(command: SimpleCommand, folders: list[str], home: str) -> list[str]:
    """Return where the shell may be now. The `cd` may have failed, or not have run."""
    operands = [word for word in command.words[1:] if word == "-" or not word.startswith("-")] or ["~"]
    if "-" in operands or _program(command) == "popd":
        raise Unclear("it changes to a folder that is known only when it runs")
    entered = [path for word in operands for folder in folders for path in _expanded(word, folder, home)]
    # A shell takes `link/..` for the folder that holds the link.
    spellings = (spelling for path in entered for spelling in (os.path.normpath(path), os.path.realpath(path)))
    if len(folders := [*dict.fromkeys([*folders, *spellings])]) > _MAX_FOLDERS:
        raise Unclear("it changes its folder too often")
    return folders


def _reading(command: SimpleCommand, folders: list[str], home: str) -> _Reading:
    program, words = _program(command), command.words[1:]
    spelled = (path for word in words for name in _names(word) for at in folders for path in _expanded(name, at, home))
    paths = [system.resolve("/", path) for path in spelled if os.path.exists(path) and path != os.devnull]
    named_folders = [path for path in paths if os.path.isdir(path)]
    if program in _READ_FILES:  # these refuse a folder, so `cut -d /` names none
        paths = [path for path in paths if path not in named_folders]
    if program == "git":  # as in `git show HEAD:.env`, which need not be on disk
        stored = (word.partition(":")[2] for word in words if re.fullmatch(r"[^\s-]*:\S+", word))
        paths += [system.resolve(folder, name) for name in stored for folder in folders]

    here = [] if _names_a_place(program, words, folders) else [os.path.realpath(at) for at in folders]
    is_tracked = program == "git" and not _has(words, r"--no-index|--untracked")
    if _is_reader(command) and _recurses(program, words):
        trees = [*named_folders, *here]
    else:
        trees = named_folders if program == "diff" else []
    if trees or program in _READ_NAMES:
        paths += here if trees else here[1:]  # the names in the session's own directory are no secret
    follows_links = program == "diff" or _has(words, r"-\w*[RLS]\w*|--der.*|--follow")
    reaches = _reach(program, words, trees)
    return _Reading(paths, trees, reaches, follows_links and not is_tracked, is_tracked, _is_reader(command))


def _recurses(program: str, words: list[str]) -> bool:
    if program == "git":
        has_patches = _has(words, r"-[a-zA-Z]*[puULGSc].*|--(?:patch|cc|dd|unified|word-diff|color-words|\w+-diff).*")
        has_only_names = _has(words, r"--(?:stat|numstat|shortstat|name-only|name-status|no-patch|quiet)")
        return has_patches or "grep" in words or (not {"diff", "show"}.isdisjoint(words) and not has_only_names)
    return program in _SEARCHERS or (program in _GREPS and _has(words, r"-\w*[rRd].*|--(?:rec|der|di).*"))


def _reach(program: str, words: list[str], trees: list[str]) -> Callable[[str], bool]:
    """Return the test for the files of a tree that a search reads, as far as its options leave no doubt."""
    if program in _SEARCHERS and not _has(words, r"-\w*[u.gtTa].*|--(?:hidden|unrestricted|i?glob|type|no-ignore).*"):
        return lambda path: any(f"{os.sep}." not in path[len(tree) :] for tree in trees if path.startswith(tree))
    included, excluded = (
        [word.partition("=")[2] for word in words if word.startswith(option)] for option in ("--include=", "--exclude=")
    )
    if program not in _GREPS or "--" in words or _has(words, r"-e|--regexp") or any("[" in each for each in included):
        return lambda _: True
    if included and not _has(words, r"--exclude(?:=.*|-from.*)?|--include"):
        return lambda path: any(fnmatchcase(os.path.basename(path), each) for each in included)
    if not _has(words, r"--inc.*"):
        return lambda path: not any(fnmatchcase(os.path.basename(path), each) for each in excluded)
    return lambda _: True


def _names_a_place(program: str, words: list[str], folders: list[str]) -> bool:
    """Return whether the command surely says where to look, and so does not look in the folder that it runs in."""
    flags = _TAKES_NO_VALUE_IN_RG if program in _SEARCHERS else _TAKES_NO_VALUE
    operands = [
        word
        for before, word in pairwise(["", *words])
        if not word.startswith("-") and (not before.startswith("-") or flags.fullmatch(before))
    ]
    # A pattern or a subcommand comes first.
    leading = 0 if program in _READ_NAMES else 2 if program == "git" and "grep" in words else 1
    return len(operands) > leading and any(os.path.exists(os.path.join(at, operands[-1])) for at in folders)


def _names(word: str) -> Iterator[str]:
    """Yield the parts of a word that may be a path: all of it, and an option's value, as in `-fFILE` or `if=FILE`."""
    yield word
    if value := word.partition("=")[2]:
        yield value
    if letters := re.match(r"-[a-zA-Z]{1,8}", word):
        yield from (word[start:] for start in range(2, min(letters.end() + 1, len(word))))


def _expanded(name: str, folder: str, home: str) -> Iterator[str]:
    """Yield what a shell may make of a word. Its quotes are gone, so it is taken both as it is and as a pattern."""
    if re.match(r"~[-+\d]", name):
        raise Unclear(f"{name[:100]} is known only when it runs")
    at_home = home + name[1:] if name.partition("/")[0] == "~" and home else os.path.expanduser(name)
    for each in dict.fromkeys((name, at_home)):
        yield os.path.join(folder, each)
        if re.search(r"[*?\[]", each):
            if any(part.startswith(".") and part != ".." and fnmatchcase("..", part) for part in each.split("/")):
                raise Unclear(f"some shells take {name[:100]} to include the folder above")
            # A shell's brackets can say more than Python's, so they stand for anything.
            pattern = re.sub(r"\[[^/]*\]", "*", each) if len(each) < 1024 else each
            for count, match in enumerate(glob.iglob(pattern, root_dir=folder)):
                if count > MAX_PATHS:
                    raise Unclear(f"it names more than {MAX_PATHS} files")
                yield os.path.join(folder, match)


def _has(words: list[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, word[:200], re.DOTALL) for word in words)


def _program(command: SimpleCommand) -> str:
    return os.path.basename(command.words[0])
