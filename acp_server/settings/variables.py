"""Environment variables in settings: `${NAME}`, `${NAME:-default}`, and `$${` for a literal `${`."""

import os
import re
from collections.abc import Mapping

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]{0,2000}))?\}")


class UnsetVariable(Exception):
    pass


def expand(text: str, variables: Mapping[str, str] = os.environ) -> str:
    """Return the text with its variables filled in. Raises `UnsetVariable` for one with no value and no default."""

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if (found := variables.get(name, default)) is None:
            raise UnsetVariable(f"${name} is not set")
        return found or default or ""

    return _VARIABLE.sub(value, text)


def expand_values(values: Mapping[str, str]) -> dict[str, str]:
    return {name: expand(value) for name, value in values.items()}


def escape(text: str) -> str:
    """Return a text that `expand` turns into this one."""
    return text.replace("${", "$${")
