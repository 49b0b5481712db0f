"""`acp-server permissions`: list and revoke the "always allow" rules."""

import os
from argparse import Namespace

from acp_server.app.trust import always_allowed, revoke_always_allowed
from acp_server.cli.display import say
from acp_server.settings.sources import Flags


def permissions(arguments: Namespace, flags: Flags) -> int:
    workspace = os.path.realpath(arguments.cwd or ".")
    if arguments.revoke is not None or arguments.revoke_all:
        count = revoke_always_allowed(workspace, arguments.revoke)
        say(f"Revoked {count} rule(s) in {workspace}.")
    else:
        rules = always_allowed(None if arguments.cwd is None else workspace)
        say("\n".join(f"{place}\t{rule}" for place, rule in rules) or "Nothing is always allowed.")
    return 0
