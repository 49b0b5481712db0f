"""Shortening a program's long output: folding its routine lines, and finding the lines that report trouble.

A line's pattern is what is left of it when its names and numbers are taken out. The output itself shows which words
those are: among lines that are built alike, a column with many values holds names, and one with few holds a status.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, chain, groupby

from acp_runtime.base.concurrency import until_cancelled

MAX_LINES = 200_000  # longer output is not folded

_MIN_ALIKE = 8
_MIN_SHARE = 0.03  # a pattern is routine if it has this share of the lines, and at least `_MIN_ALIKE`
_MIN_FOLDED = 4  # fewer lines in a row are not worth a note
_MAX_LINE_CHARS = 500
_MAX_STATUSES = 6
_DETAIL_LINES = 30  # after a line that reports trouble
_GAP = "\n…\n"

_TROUBLE = re.compile(
    r"(?<![\w/.-])(?:errors?|err|fail(?:ed|ures?|s)?|fatal|panic(?:ked)?|critical|traceback|not ok)(?![\w/-])"
    r"|(?-i:\w(?:Error|Exception):|^E  )|^\s*[✖✗✘×❌●]",  # noqa: RUF001
    re.IGNORECASE,
)
_NO_TROUBLE = re.compile(r"(?<![\w.:])0 (?:errors?|fail\w*)|\b(?:errors?|fail\w*) ?[:=] ?0(?![\w.])", re.IGNORECASE)
# Test runners put a mark before a passing test's name, which may be any sentence.
_PASSED = re.compile(r"\s*(?:[✓✔√]|ok \d+ (?!.*#)|\(pass\))")
# TAP announces each test and each plan, and may follow a result with a YAML block.
_TAP_PASSED = re.compile(r"(?m)^ *ok \d+ [^#\n]*\n( +)---\n(?:\1\w.*\n){0,8}\1\.\.\.$|^ *# Subtest: .*|^ +1\.\.\d+$")
_SOURCE = re.compile(
    r"""[{}\[(,;:\\]\s*$   # how a line of code ends
    |\s[-+:|]?=\s|^\s*\w+=\S*$|^\s*(?:\w+\s)?[\w.!]+\(   # an assignment or a call
    |^\s*(?:[<@#"'|]|//|/?\*|(?:import|from|export|return|def|use|let|const|var|type|end)\b)
    |^\s*(?:-\s)?[\w.-]+:\s\S+$   # a key and its value
    |^[^\s:]*\.\w+[:(]\d+[:,]   # a search's match or a compiler's message, each of which may need work
    """,
    re.VERBOSE,
)
_HUNK = re.compile(r"@@+ -\d|\d+(?:,\d+)?[acd]\d+(?:,\d+)?$")
_WORD = re.compile(r"\[[^\[\]]{0,80}\]|\([^()]{0,80}\)|\S+")  # a short bracket is one word, whatever its padding
_JSON_RECORD = re.compile(r'\{.*"(?:level|severity)": ?["\d].*\}$')  # of a log; other JSON is data, and stays whole
_JSON_WORD = re.compile(r'[^\s{}\[\]",:]+')
_NUMBER = re.compile(r"\d+")
_PLAIN_WORD = re.compile(r"\W*[^\W\d_]+\W*")


def fold(text: str) -> str:
    """Replace each run of routine lines with a note of their number and their offset in bytes.

    The first and last line of a run stay, and so does the first line of each pattern.
    """
    lines = text.split("\n")
    if len(lines) > MAX_LINES:
        return text
    often = max(_MIN_ALIKE, int(_MIN_SHARE * len(lines)))
    hidden = _routine(_patterns(lines, often), often)
    offsets = [0, *accumulate(len(line.encode()) + 1 for line in lines)]
    shown: list[str] = []
    for is_hidden, group in groupby(range(len(lines)), hidden.__getitem__):
        first, *rest = group
        if is_hidden and len(rest) + 1 >= _MIN_FOLDED:
            shown.append(f"[{len(rest) + 1} similar lines at offset {offsets[first]}]")
        else:
            shown += lines[first : first + len(rest) + 1]
    return "\n".join(shown)


def trouble_in(text: str, max_bytes: int) -> str:
    """Return the first passages that report trouble, as many as fit. Those that differ only in numbers come once."""
    lines = text.split("\n", MAX_LINES)[:MAX_LINES]
    passages: list[str] = []
    seen: set[str] = set()
    for start, end in _trouble_spans(lines):
        passage = "\n".join(line[:_MAX_LINE_CHARS] for line in lines[start : max(end, start + 2)])
        if (kind := _NUMBER.sub("", lines[start][:_MAX_LINE_CHARS])) not in seen:
            seen.add(kind)
            if (max_bytes := max_bytes - len((passage + _GAP).encode())) < 0:
                break
            passages.append(passage)
    return _GAP.join(passages)


def _trouble_spans(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the range of each line that reports trouble, together with the lines that are indented under it."""
    end = 0
    for start, line in until_cancelled(enumerate(lines)):
        if start >= end and _reports_trouble(line[:_MAX_LINE_CHARS]):
            end, last = start + 1, min(len(lines), start + _DETAIL_LINES)
            while end < last and _indent(lines[end]) > _indent(line):
                end += 1
            yield start, end


def _reports_trouble(line: str) -> bool:
    if not _TROUBLE.search(line) or _PASSED.match(line):
        return False
    return bool(_TROUBLE.search(_NO_TROUBLE.sub("", line)))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _patterns(lines: Sequence[str], often: int) -> list[Hashable]:
    """Return each line's pattern, or None for a line that must be shown."""
    patterns: list[Hashable] = [None] * len(lines)
    trouble = {number for span in _trouble_spans(lines) for number in range(*span)}
    passed = set(_lines_matched(_TAP_PASSED, "\n".join(lines)))
    ordinary: dict[int, list[str]] = {}
    in_hunk = False
    for number, line in until_cancelled(enumerate(lines)):
        in_hunk = bool(_HUNK.match(line)) or (in_hunk and line[:1] in " +-\\<>")
        if in_hunk or len(line) > _MAX_LINE_CHARS:
            continue
        is_record = _JSON_RECORD.match(line)
        if number in passed or _PASSED.match(line):
            patterns[number] = "passed"
        elif not is_record and _SOURCE.search(line):
            continue
        elif number in trouble:  # here the names matter
            patterns[number] = _NUMBER.sub("0", line)
        elif words := (_JSON_WORD if is_record else _WORD).findall(line):
            ordinary[number] = words
    for group in _built_alike(ordinary, often):
        masks = [_mask(Counter(column)) for column in zip(*map(ordinary.__getitem__, group), strict=True)]
        for number in until_cancelled(group):
            pattern = " ".join(map(dict.__getitem__, masks, ordinary[number], strict=True))
            if any(map(str.isalpha, pattern)):  # lines of names alone are a list that was asked for
                patterns[number] = pattern
    return patterns


def _lines_matched(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    number = position = 0
    for match in until_cancelled(pattern.finditer(text)):
        number += text.count("\n", position, match.start())
        position = match.start()
        yield from range(number, number + match[0].count("\n") + 1)


def _built_alike(lines: dict[int, list[str]], often: int) -> list[list[int]]:
    """Group the numbers of lines that have the same frequent words in the same places."""
    counts = Counter(chain.from_iterable(lines.values()))
    frequent = {word: word for word, count in counts.items() if count >= often and _PLAIN_WORD.fullmatch(word)}
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, words in until_cancelled(lines.items()):
        groups[tuple(map(frequent.get, words))].append(number)
    return [group for group in groups.values() if len(group) >= often]


def _mask(column: Counter[str]) -> dict[str, str]:
    """Return what stands for each word of a column in a pattern: a status stays, and a name gives way to its kind."""
    statuses = [count for _, count in column.most_common(_MAX_STATUSES) if count > 1]
    holds_status = sum(statuses) >= 0.9 * column.total()
    return {word: word if holds_status else _kind(word) for word in column}


def _kind(word: str) -> str:
    if _PLAIN_WORD.fullmatch(word):
        return word if word.isupper() else "_"
    return "0" if _NUMBER.search(word) else "."


def _routine(patterns: Sequence[Hashable], often: int) -> list[bool]:
    """Return for each line whether it may be left out."""
    counts = Counter(patterns)
    is_common = [False, *(each is not None and counts[each] >= often for each in patterns), False]
    first = {pattern: number for number, pattern in reversed(list(enumerate(patterns)))}
    return [all(is_common[number : number + 3]) and first[each] != number for number, each in enumerate(patterns)]
