"""What a workspace keeps from searches and sandboxed commands, which the gate cannot see into."""

from collections.abc import Sequence

from msgspec import Struct

from acp_runtime.security.rules import NO_RULES, Rules


class Bounds(Struct, frozen=True):
    protected: Sequence[str] = ()  # the resolved folders of our own settings and data
    rules: Rules = NO_RULES
    skills: Sequence[str] = ()  # folders among the protected ones whose scripts a command may run
