"""`acp-server permissions`: list and revoke what was allowed for good."""

import os
from argparse import Namespace

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import escape_controls
from acp_runtime.permissions.grants import Grants
from acp_server.settings.folders import Folders
from acp_server.settings.sources import Flags


def permissions(arguments: Namespace, flags: Flags) -> int:
    grants = Grants(Folders.find().grants)
    workspace = os.path.realpath(arguments.cwd or ".")
    if arguments.revoke is not None or arguments.revoke_all:
        if not (count := grants.revoke(workspace, arguments.revoke)) and arguments.revoke is not None:
            raise Failure("unknown_rule", f"{workspace} has no such rule; `acp-server permissions` lists them")
        print(f"Revoked {count} rule(s) in {workspace}.")
        return 0
    rules = [(place, rule) for place, rule in grants.list() if arguments.cwd is None or place == workspace]
    print(escape_controls("\n".join(f"{place}\t{rule}" for place, rule in rules) or "Nothing is always allowed."))
    return 0
