"""Putting what the user typed into the text of a command or a skill."""

import re

_PLACEHOLDER = re.compile(r"\$(?:ARGUMENTS\[(\d{1,4})\]|(\d{1,4})(?!\w)|(\w+))")
# A quote counts only around a whole word, so that an apostrophe or a backslash stays as it was typed.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


def fill(template: str, arguments: str, names: tuple[str, ...] = ()) -> str:
    """`$ARGUMENTS` is all of them; `$0`, `$ARGUMENTS[0]` and the first of `names` are the first.

    A number with no argument stays as it is. Arguments that the template has no place for are added at its end.
    """
    words = ["".join(groups) for groups in _WORD.findall(arguments)]
    named = dict.fromkeys(names, "") | dict(zip(names, words, strict=False)) | {"ARGUMENTS": arguments}
    placed = False

    def value(placeholder: re.Match[str]) -> str:
        nonlocal placed
        if number := placeholder[1] or placeholder[2]:
            found = words[int(number)] if int(number) < len(words) else None
        else:
            found = named.get(placeholder[3])
        placed = placed or found is not None
        return placeholder[0] if found is None else found

    text = _PLACEHOLDER.sub(value, template)
    return f"{text}\n\nARGUMENTS: {arguments}" if arguments and not placed else text
