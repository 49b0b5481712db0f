"""Glob patterns, matched against relative paths in time that no pattern can make exponential."""

import re
from fnmatch import fnmatchcase

from acp_runtime.base.errors import WorkspaceError

MAX_ALTERNATIVES = 256
MAX_EXPANDED_CHARS = 16 * 1024
MAX_NAME_CHARS = 255  # fnmatch takes quadratic time to compile some patterns


class Glob:
    """Patterns with `*`, `?`, `[a-z]`, `{a,b}`, `**` or a leading `!`. One with no slash matches at any depth."""

    def __init__(self, *patterns: str) -> None:
        self._negated = patterns[0].startswith("!")
        if any(each.startswith("!") != self._negated for each in patterns):
            raise WorkspaceError("In a list of globs, all or none may start with `!`. Use the one kind.")
        spelled_out = expand_braces(*(_normalised(each.removeprefix("!")) for each in patterns))
        self._alternatives = [_segments(each) for each in spelled_out]
        if self._negated:  # a folder that is left out takes its files along
            self._alternatives += [[*each, "**", "*"] for each in self._alternatives]
        self._anywhere = [each[-1] for each in self._alternatives if each[:-1] == ["**"]]
        self._placed = [each for each in self._alternatives if each[:-1] != ["**"]]
        self._names_in: dict[str, list[str]] = {}

    def matches(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        for pattern in self._names_that_fit(folder) if self._placed else self._anywhere:
            if _fits(name, pattern):
                return not self._negated
        return self._negated

    def may_match_below(self, folder: str) -> bool:
        """Return whether a file somewhere in the folder could match."""
        if self._negated or self._anywhere:
            return True
        parts = folder.split("/")
        return any(_leads_to(each[:end], parts) for each in self._placed for end in range(1, len(each)))

    def name_patterns(self) -> list[str]:
        """Return simple patterns such that the name of every match fits one, or none if any name may match."""
        names = [_widened(each[-1]) for each in self._alternatives]
        return [] if self._negated or "*" in names else names

    def folder_rules(self) -> list[str]:
        """Return ignore rules that skip folders without a match, or none if any folder may hold one."""
        if self._negated or self._anywhere:
            return []
        rules = ["*"]
        for *folders, _ in self._alternatives:
            path = "!/"
            for folder in map(_widened, folders):
                if "**" not in path:  # from there on, every folder is already let through
                    rules.append(f"{path}**/*/" if folder == "**" else f"{path}{folder}/")
                path += f"{folder}/"
            rules.append(f"{path}*")
        return rules

    def _names_that_fit(self, folder: str) -> list[str]:
        if (names := self._names_in.get(folder)) is None:
            parts = folder.split("/") if folder else []
            placed = (each[-1] for each in self._placed if _leads_to(each[:-1], parts))
            names = self._names_in[folder] = [*self._anywhere, *placed]
        return names


def is_a_list(text: str) -> bool:
    """Return whether a text is several globs, such as `*.py, *.js`, and not one for names with a comma or a space."""
    _, star, rest = re.sub(r"\{[^{}]*\}", "", text).partition("*")
    return bool(star) and ("*" in rest.partition(",")[2] or re.search(r" !?\*\.", rest) is not None)


def split_folder(pattern: str) -> tuple[str, str]:
    """Return the plain folder that a glob begins with, which may be empty, and the glob for what is below it."""
    plain = re.split(r"[*?\[{\\]|^!", pattern, maxsplit=1)[0]
    folder = plain[: plain.rfind("/") + 1]
    return folder, f"./{pattern.removeprefix(folder)}" if folder else pattern


def _normalised(pattern: str) -> str:
    """Return the pattern with fnmatch's spelling of an escaped bracket and of `[^a]`."""
    return pattern.replace("[^", "[!").replace("\\[", "[[]").replace("\\]", "]")


def expand_braces(*patterns: str) -> list[str]:
    done: list[str] = []
    pending = [*patterns]
    size = sum(map(len, patterns))  # counts every copy that is made, so it bounds the work too
    while pending:
        each = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", each):
            before, after, choices = each[: braces.start()], each[braces.end() :], re.split(", *", braces[1])
            pending += [before + choice + after for choice in choices]
            size += (len(choices) - 1) * (len(before) + len(after))
        else:
            done.append(each)
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise WorkspaceError(f"The glob has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.")
        if size > MAX_EXPANDED_CHARS:
            raise WorkspaceError(f"The glob expands to more than {MAX_EXPANDED_CHARS} characters. Use a simpler one.")
    return done


def _segments(pattern: str) -> list[str]:
    parts = pattern.split("/")
    if pattern.startswith(("/", "~/")) or ".." in parts:
        raise WorkspaceError("A glob is relative to `path` and stays below it. Give the folder as `path`.")
    if max(map(len, parts)) > MAX_NAME_CHARS:
        raise WorkspaceError(f"A name in the glob has more than {MAX_NAME_CHARS} characters. Use a simpler one.")
    if len(parts) == 1:
        parts.insert(0, "**")
    if parts[-1] in ("", ".", "**"):
        parts[-1:] = ["**", "*"]
    return [part for part in parts if part not in ("", ".")]


def _widened(segment: str) -> str:
    """Return the segment if ripgrep reads it as we do, and otherwise one that fits every name."""
    plain = segment == "**" or (re.fullmatch(r"[\w.*-]*[\w*-]", segment) and "**" not in segment)
    return segment if plain else "*"


def _leads_to(segments: list[str], folders: list[str]) -> bool:
    depths = {0}
    for segment in segments:
        if segment == "**":
            depths = set(range(min(depths), len(folders) + 1))
        else:
            depths = {depth + 1 for depth in depths if depth < len(folders) and _fits(folders[depth], segment)}
        if not depths:
            return False
    return len(folders) in depths


def _fits(name: str, pattern: str) -> bool:
    """Return whether a name matches. Brackets may also stand for themselves, as in `[id].tsx`."""
    return fnmatchcase(name, pattern) or ("[" in name and fnmatchcase(name, pattern.replace("[", "[[]")))
