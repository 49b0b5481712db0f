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
from acp_runtime.base.globs import expand_braces
from acp_runtime.permissions import readers
from acp_runtime.permissions.bash import Word
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.invocations import INPUT, apparent_commands
from acp_runtime.permissions.readers import GREPS, READ_FILES, READ_NAMES, SEARCHERS, has_word, program_of
from acp_runtime.system.processes import Child

MAX_PATHS = 2000
_MAX_OBJECT_IDS = 8
_MAX_FOLDERS = 16  # in which a line may be, after its `cd`s

_TAKES_NO_VALUE = re.compile(r"-[acEFhHiIlnopPqrRsuvwx]+|--|--[\w-]+=.*")
_TAKES_NO_VALUE_IN_RG = re.compile(r"-[acFHiIlnopPqsSuvwx]+|--|--[\w-]+=.*")
_KEEP_HEADERS = "cat", "echo", "git", "head", "wc"
_STARTS_WITH_CD = re.compile(r"\s*cd [^;&|<>()$`\n]+(?:&&|;|\n)")
_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])")


class Reading(NamedTuple):
    """What one command would read."""

    paths: dict[str, str]  # those that it names, from their spelling to where that leads
    is_certain: bool = False  # it is known to show them
    trees: Sequence[str] = ()  # the folders whose files it reads
    listed: Sequence[str] = ()  # those in which it reads names at any depth
    reaches: Callable[[str], bool] = lambda _: True  # whether it would read this file in one of the trees
    follows_links: bool = False
    from_git: bool = False  # it reads what git has stored, not what is on disk
    object_ids: Sequence[str] = ()  # the words that may be hashes of what git shows
    is_filtered: bool = False  # another command may cut the files' names from its output


class Unclear(Failure):
    def __init__(self, why: str) -> None:
        super().__init__("denied", why)


def readings_of(
    line: str, cwd: str, home: str, also: Callable[[Sequence[str]], bool] = lambda _: False
) -> list[Reading]:
    """Return what a line's known readers would read, and the commands that `also` picks. This blocks."""
    try:
        commands = apparent_commands(line)
    except Failure:
        raise Unclear("the line cannot be parsed") from None
    chosen = {at for at, words in enumerate(commands) if _shows_files(words) or (_opens_files(words) and also(words))}
    found, folders = [], [cwd]
    for at, words in enumerate(commands[: max(chosen, default=-1) + 1]):
        if at in chosen:
            is_filtered = "|" in line and any(program_of(each) not in _KEEP_HEADERS for each in commands[at + 1 :])
            found.append(_reading(words, folders, cwd, home)._replace(is_filtered=is_filtered))
        if program_of(words) in ("cd", "pushd", "popd"):
            surely_runs = at == 0 and bool(_STARTS_WITH_CD.match(line)) and not _BACKGROUND.search(line)
            folders = _after_cd(words, folders, cwd, home, surely_runs=surely_runs)
    if _passes_names_on(commands):
        found.append(_indirect_reading(line, commands, folders, home))
    if sum(len(each.paths) for each in found) > MAX_PATHS:
        raise Unclear(f"it names more than {MAX_PATHS} files")
    return found


async def reached_by(reading: Reading, roots: Sequence[str], bounds: Bounds) -> list[str]:
    """Return the restricted files, and the targets of links, that a command's recursion would reach."""
    trees = reading.trees
    if reading.from_git:
        if await _names_a_blob(reading.object_ids, trees[0] if trees else roots[0]):
            raise Unclear("it names a file by its hash")
        # What git shows of secret files is redacted, and many projects track a key for their tests.
        if not trees or not bounds.rules.restricts_reading():
            return []
        if reading.is_filtered:
            raise Unclear("git's history may hold a denied file, and a filter would hide which lines are from it")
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


def removed_folders(line: str, cwd: str, home: str) -> set[str]:
    """Return the folders that a line appears to remove with `rm -r`. This blocks."""
    removed: set[str] = set()
    folders = [cwd]
    try:
        for words in apparent_commands(line) if re.search(r"\brm\b", line) else ():
            if program_of(words) == "cd":
                folders = _after_cd(words, folders, cwd, home, surely_runs=False)
            elif program_of(words) == "rm" and has_word(words, r"-\w*[rR]\w*|--recursive"):
                named = _named(words[1:], folders, home)
                removed.update(path for spelled, path in named.items() if not os.path.islink(spelled))
    except Failure:
        return set()
    return removed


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


async def _names_a_blob(object_ids: Sequence[str], folder: str) -> bool:
    """Return whether one of the hashes is that of a file's content, which git shows without the file's name."""
    if not object_ids or (git := system.find_program("git", os.get_exec_path())) is None:
        return False
    if len(object_ids) > _MAX_OBJECT_IDS:
        return True
    for object_id in object_ids:
        argv = [git, "-c", "protocol.allow=never", "cat-file", "-t", object_id]  # a partial clone must not fetch
        async with aclosing(Child(argv, folder, None)) as child:
            if (await child.stdout.receive_all()).strip() == b"blob":
                return True
    return False


def _opens_files(words: Sequence[str]) -> bool:
    return program_of(words) not in readers.OPEN_NO_FILE


def _shows_files(words: Sequence[str]) -> bool:
    return words[0] == INPUT or readers.is_reader(words)


def _passes_names_on(commands: list[list[Word]]) -> bool:
    """Return whether a reader gets its file names while the line runs: from a variable, `xargs` or `find -exec`."""
    shown = [words for words in commands if _shows_files(words) and program_of(words) not in (*READ_NAMES, "git")]
    has_xargs = any(program_of(words) == "xargs" for words in commands)
    return any(has_xargs or "{}" in words or any(word.has_expansion for word in words) for words in shown)


def _indirect_reading(line: str, commands: list[list[Word]], folders: list[str], home: str) -> Reading:
    """Return what such a reader may be given: any word of the line, and whatever a command in it lists."""
    pieces = re.split(r"""[\s;&|<>()`"'=]+|\$\{?\w+\}?/?""", re.sub(r"\$HOME\b|\$\{HOME\}", "~", line))
    named = _named([*map(Word, filter(None, dict.fromkeys(pieces)))], folders, home)
    has_listing = any(program_of(words) in READ_NAMES or "ls-files" in words for words in commands)
    files = {spelled: path for spelled, path in named.items() if not os.path.isdir(path)}
    return Reading(files, trees=[*map(os.path.realpath, folders)] if has_listing else ())


def _after_cd(words: Sequence[Word], folders: list[str], cwd: str, home: str, *, surely_runs: bool) -> list[str]:
    """Return where the shell may be after a `cd`, which may have failed or not have run."""
    operands = [word for word in words[1:] if word == "-" or not word.startswith("-")] or [Word("~")]
    if "-" in operands or program_of(words) == "popd":
        if folders == [cwd]:
            raise Unclear("it changes to a folder that is known only when it runs")
        return [*dict.fromkeys([cwd, *folders])]
    entered = [path for word in operands for folder in folders for path in _expanded(word, word, folder, home)]
    if surely_runs and len(words) == 2 and len(entered) == 1 and os.access(os.path.join(entered[0], "."), os.X_OK):
        folders = []
    # A shell takes `link/..` for the folder that holds the link.
    spellings = (spelling for path in entered for spelling in (os.path.normpath(path), os.path.realpath(path)))
    if len(folders := [*dict.fromkeys([*folders, *filter(os.path.isdir, spellings)])]) > _MAX_FOLDERS:
        raise Unclear("it changes its folder too often")
    return folders


def _reading(command: Sequence[Word], folders: list[str], cwd: str, home: str) -> Reading:
    program, words = program_of(command), command[1:]
    if program == "git":
        for option, folder in pairwise(words):
            if option == "-C" and (entered := [*filter(os.path.isdir, _named([folder], folders, home).values())]):
                folders = [*folders, *entered]
    paths = _named(words, folders, home)
    named_folders = [*filter(os.path.isdir, paths.values())]
    if program in READ_FILES:  # these refuse a folder, so `cut -d /` names none
        paths = {spelled: path for spelled, path in paths.items() if path not in named_folders}
    if program == "git":  # as in `git show HEAD:.env`, which need not be on disk
        stored = [word.rpartition(":")[2] for word in words if re.fullmatch(r"[^\s-]\S*:\S+|:\S+", word)]
        stored += words[words.index(Word("--")) + 1 :] if "--" in words else ()
        paths |= {path: path for name in stored for at in folders for path in [system.resolve(at, name.lstrip("/"))]}

    here = [] if _names_a_place(program, words, folders) else [os.path.realpath(at) for at in folders]
    trees = [*named_folders, *here] if _recurses(command) else named_folders if program == "diff" else []
    lists_deeply = program in ("du", "fd", "find", "tree") or (program == "ls" and has_word(words, r"-\w*R.*|--rec.*"))
    if trees or program in (*READ_NAMES, "git"):  # the names in the session's own directory are no secret
        paths |= {path: path for path in here if trees or path != cwd}
    from_git = program == "git" and not has_word(words, r"--no-i.*|--unt.*")
    return Reading(
        paths,
        is_certain=_shows_files(command),
        trees=trees,
        listed=[*named_folders, *here] if lists_deeply else (),
        reaches=_reach(program, words, trees),
        follows_links=program == "diff" or has_word(words, r"-\w*[RLS]\w*|--der.*|--follow"),
        from_git=from_git,
        object_ids=re.findall(r"\b[0-9a-fA-F]{4,64}\b", " ".join(words)) if from_git and _recurses(command) else (),
    )


def _recurses(command: Sequence[str]) -> bool:
    program = program_of(command)
    if program == "git":
        return readers.git_shows_content(command)
    return program in SEARCHERS or (program in GREPS and has_word(command, r"-\w*[rRd].*|--(?:rec|der|di).*"))


def _reach(program: str, words: Sequence[str], trees: list[str]) -> Callable[[str], bool]:
    """Return the test for the files of a tree that a search reads, as far as its options leave no doubt."""
    shows_hidden = r"-\w*[u.gtTa].*|--(?:hidden|unrestricted|i?glob|type|no-ignore).*"
    if program in SEARCHERS and not has_word(words, shows_hidden):
        return lambda path: any(f"{os.sep}." not in path[len(tree) :] for tree in trees if path.startswith(tree))
    included, excluded = (
        [word.partition("=")[2] for word in words if word.startswith(option)] for option in ("--include=", "--exclude=")
    )
    if program not in GREPS or has_word(words, r"--|-e|--regexp") or any("[" in each for each in included):
        return lambda _: True
    if included and not has_word(words, r"--exclude(?:=.*|-from.*)?|--include"):
        return lambda path: any(fnmatchcase(os.path.basename(path), each) for each in included)
    if not has_word(words, r"--inc.*"):
        return lambda path: not any(fnmatchcase(os.path.basename(path), each) for each in excluded)
    return lambda _: True


def _names_a_place(program: str, words: Sequence[str], folders: list[str]) -> bool:
    """Return whether the command surely says where to look, and so does not look in the folder that it runs in."""
    flags = _TAKES_NO_VALUE_IN_RG if program in SEARCHERS else _TAKES_NO_VALUE
    operands = [
        word
        for before, word in pairwise(["", *words])
        if not word.startswith("-") and (not before.startswith("-") or flags.fullmatch(before))
    ]
    # A pattern or a subcommand comes first.
    leading = 0 if program in READ_NAMES else 2 if program == "git" and "grep" in words else 1
    return len(operands) > leading and any(os.path.exists(os.path.join(at, operands[-1])) for at in folders)


def _named(words: Sequence[Word], folders: Sequence[str], home: str) -> dict[str, str]:
    """Return the existing paths that the words may name, each with the resolved path that it leads to."""
    spelled = (
        path for word in words for name in _names(word) for at in folders for path in _expanded(name, word, at, home)
    )
    existing = (path for path in spelled if os.path.exists(path) and path not in (os.devnull, "/dev/stdin"))
    return {path: system.resolve("/", path) for path in existing}


def _names(word: str) -> Iterator[str]:
    """Yield the parts of a word that may be a path: all of it, and an option's value, as in `-fFILE` or `if=FILE`."""
    if word:
        yield word
    if value := word.partition("=")[2]:
        yield value
    if letters := re.match(r"-[a-zA-Z]{1,8}", word):
        yield from (word[start:] for start in range(2, min(letters.end() + 1, len(word))))


def _expanded(name: str, word: Word, folder: str, home: str) -> Iterator[str]:
    """Yield what a shell may make of `name`, which is all or a part of a word."""
    if not word.is_pattern:
        yield os.path.join(folder, name)
        return
    if re.match(r"~[-+\d]", name):
        raise Unclear(f"{name[:100]} is known only when it runs")
    at_home = home + name[1:] if name.partition("/")[0] == "~" and home else os.path.expanduser(name)
    try:
        alternatives = expand_braces(at_home)
    except Failure:
        raise Unclear(f"{name[:100]} stands for too many names") from None
    for each in alternatives:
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
