"""Reads `CLAUDE_ENV_FILE`, the shell script in which a SessionStart hook sets variables for the session's commands."""

import os
from collections.abc import Mapping

from acp_runtime import system
from acp_server.hooks import process
from acp_server.hooks.process import HookError

VARIABLE = "CLAUDE_ENV_FILE"

_TIMEOUT_S = 30
# Checks the syntax, then lists the environment before and after the file. What the file prints goes to stderr.
_SCRIPT = (
    f'"${{BASH:-sh}}" -n "${VARIABLE}" || exit; echo -; env -0; printf "\\0"; . "${VARIABLE}" >&2; command -p env -0'
)
_SET_BY_THE_SHELL = "_", "PWD", "OLDPWD", "SHLVL"


async def variables_set_by(env: Mapping[str, str], cwd: str) -> dict[str, str]:
    """Run the file that `env` names, and return the variables that it exports. Raises `HookError`."""
    if not os.path.isfile(env[VARIABLE]) or not os.path.getsize(env[VARIABLE]):
        return {}
    exited = await process.run([system.find_shell(env), *system.shell_arguments(_SCRIPT)], cwd, env, b"", _TIMEOUT_S)
    before, _, after = exited.stdout.partition("\n")[2].partition("\0\0")
    if not after:
        raise HookError(f"wrote a {VARIABLE} that has a syntax error or exits, so its variables were not set")
    changed = set(after.split("\0")) - set(before.split("\0"))
    pairs = (entry.partition("=") for entry in sorted(changed))
    return {name: value for name, _, value in pairs if name and name not in _SET_BY_THE_SHELL}
