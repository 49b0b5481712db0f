"""Glob patterns, matched against relative paths in time that no pattern can make exponential."""

import re
from fnmatch import fnmatchcase

from acp_runtime.base.errors import WorkspaceError

MAX_ALTERNATIVES = 256
MAX_EXPANDED_CHARS = 16 * 1024
MAX_NAME_CHARS = 255  # fnmatch takes quadratic time to compile some patterns


class Glob:
    """`*`, `?`, `[a-z]`, `{a,b}`, `**` and a leading `!`. A pattern with no slash matches at any depth."""

    def __init__(self, *patterns: str) -> None:
        self._negated = patterns[0].startswith("!")
        if any(each.startswith("!") != self._negated for each in patterns):
            raise WorkspaceError("In a list of globs, all or none may start with `!`. Use the one kind.")
        spelled_out = expand_braces(*(_in_our_dialect(each.removeprefix("!")) for each in patterns))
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

    def name_patterns(self) -> list[str]:
        """Patterns, in any dialect, of which every match's name fits one. Empty if any name may."""
        names = [_widened(each[-1]) for each in self._alternatives]
        return [] if self._negated or "*" in names else names

    def folder_rules(self) -> list[str]:
        """An ignore file that leaves every match, and little in other folders. Empty if any folder will do."""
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


def as_list(text: str) -> list[str]:
    """The globs in a list such as `*.py, src/*.js`, and the text itself where it could be a name with a comma."""
    words = re.split(r"[, ]++(?![^{}]*+\})", text)  # outside braces
    if all(each.removeprefix("!").startswith(("*.", "**/")) for each in words):
        return words
    items, depth = [""], 0
    for piece in re.split(r"([][{},])", text):
        depth += (piece in ("{", "[")) - (piece in ("}", "]"))
        if piece == "," and not depth:
            items.append("")
        else:
            items[-1] += piece
    items = [each.strip() for each in items if each.strip()]
    return [text] if "*" in items else [*dict.fromkeys([text, *items])]  # `*,v` is one glob


def _in_our_dialect(pattern: str) -> str:
    """From what other tools take: an escaped bracket, and `[^a]`."""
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
    """The segment if it means the same in any dialect, and otherwise one that fits every name."""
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
    """Brackets may also stand for themselves, since web frameworks have names such as `[id].tsx`."""
    return fnmatchcase(name, pattern) or ("[" in name and fnmatchcase(name, pattern.replace("[", "[[]")))
