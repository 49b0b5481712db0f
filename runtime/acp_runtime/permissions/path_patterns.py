"""The path in a rule: a file, a folder with all below it, or a glob."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
lazy import glob

from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.globs import Glob, expand_braces
from acp_runtime.base.paths import is_within, shortened, slashed

_MAX_EXPANDED_LEVELS = 2  # with wildcards; deeper matches are left to a scan, which has a bound
_VARIABLE = r"(?:^|/)(?:\$\{?[A-Z_]+\}?|%[A-Z_]+%)(?:/|$)"


class PathPattern:
    """A path that is absolute, below `~/`, or relative to each root. With no slash, it is a name at any depth.

    A project's pattern is relative to its `project` folder too, which may be above the workspace.
    Raises `WorkspaceError` for a pattern that cannot be used.
    """

    def __init__(self, text: str, home: str, project: str | None = None) -> None:
        self._project = [project] if project else []
        self._exceptions: list[PathPattern] = []
        text, home = slashed(text), slashed(home)
        if re.search(_VARIABLE, text):
            raise WorkspaceError("variables are not expanded: write the path out, or start it with ~/")
        text = home + text[1:] if text.partition("/")[0] == "~" else text
        self._any_depth = "/" not in text.rstrip("/") and text not in ("/", ".", "./", "..", "../")
        self._text = _without_open_end(text)
        plain = re.match(r"(?:[^*?\[{/]*(?:/|$))*", self._text)
        self._folder = plain[0] if plain and not self._any_depth else ""
        self._glob = ("**/" if self._any_depth else "") + self._text.removeprefix(self._folder)
        _below("/", self._glob)  # so that a faulty glob is reported now

    def exclude(self, exception: PathPattern) -> None:
        """Exempt paths from what a relative pattern denies. As in gitignore, a denied folder stays denied whole."""
        if not os.path.isabs(self._folder):
            self._exceptions.append(exception)

    def narrowly(self, roots: Sequence[str]) -> Callable[[str], bool]:
        """Return the test for an allow rule. It follows no link in the project, which could lead anywhere."""
        resolve = os.path.realpath if os.path.isabs(self._folder) else os.path.normpath
        tests = [_below(resolve(os.path.join(root, self._folder)), self._glob) for root in self._bases(roots)]
        return lambda path: any(test(path) for test in tests)

    def broadly(self, roots: Sequence[str]) -> Callable[[str], bool]:
        """Return the test for a deny rule. It ignores case, sees behind links, and matches a bare name anywhere."""
        covers = self._covering(roots)
        if not self._exceptions:
            return covers
        exceptions = [each.narrowly(roots) for each in self._exceptions]

        def is_excepted(path: str) -> bool:
            return any(test(path) for test in exceptions) and not covers(os.path.dirname(path))

        return lambda path: covers(path) and not is_excepted(path)

    def _covering(self, roots: Sequence[str]) -> Callable[[str], bool]:
        roots = self._bases(roots)
        glob, folded_roots = self._glob.casefold(), [root.casefold() for root in roots]
        folders = {os.path.realpath(os.path.join(root, self._folder)) for root in roots}
        tests = [_below(folder.casefold(), glob) for folder in folders]
        linked = [path for path in map(str.casefold, self._expanded(roots)) if not any(test(path) for test in tests)]
        tests += [_below(path, "") for path in linked]
        if self._any_depth:
            anywhere = _below(os.sep, glob)
            tests.append(
                lambda path: (
                    not any(is_within(path, root) for root in folded_roots) and anywhere(os.path.splitdrive(path)[1])
                )
            )
        return lambda path: any(test(path.casefold()) for test in tests)

    def paths(self, roots: Sequence[str]) -> Iterator[str]:
        """Yield the resolved paths that match and can be found without walking a tree: `**` counts as no folder."""
        paths = self._expanded(self._bases(roots))
        return filter(self.broadly(roots), paths) if self._exceptions else paths

    def folders_to_scan(self, roots: Sequence[str]) -> set[str]:
        """Return the folders below which a glob's matches lie."""
        bases = self._bases(roots) if self._glob else ()
        return {os.path.realpath(os.path.join(base, self._folder)) for base in bases}

    def _bases(self, roots: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*roots, *self._project]))

    def _expanded(self, roots: Sequence[str]) -> Iterator[str]:
        for root in roots:
            folder = os.path.join(root, self._folder)
            if not self._glob:
                yield os.path.realpath(folder)
                continue
            for pattern in expand_braces(self._glob.replace("**/", "")):
                if sum(map(glob.has_magic, pattern.split("/"))) <= _MAX_EXPANDED_LEVELS:
                    names = glob.iglob(pattern, root_dir=folder, include_hidden=True)
                    yield from (os.path.realpath(os.path.join(folder, name)) for name in names)


def _without_open_end(text: str) -> str:
    """Return the pattern without the `/` or `/**` at its end, since a folder covers all that is below it anyway."""
    parts = text.split("/")
    while len(parts) > 1 and parts[-1] in ("", "**"):
        parts.pop()
    return "/".join(parts) or "/"


def _below(folder: str, glob: str) -> Callable[[str], bool]:
    if not glob:
        return lambda path: is_within(path, folder)
    globs = Glob(f"./{glob}"), Glob(f"./{glob}/**")
    return lambda path: (
        is_within(path, folder) and any(each.matches(slashed(shortened(path, folder))) for each in globs)
    )
