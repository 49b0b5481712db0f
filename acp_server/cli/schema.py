"""`acp-server schema`: print the SDK protocol as an OpenRPC document."""

import json
from argparse import Namespace
from typing import get_args

from acp_protocol.sdk.openrpc import document
from acp_runtime.base.errors import Reason
from acp_server.settings.sources import Flags
from acp_server.wires.dialect import error_code


def schema(arguments: Namespace, flags: Flags) -> int:
    reasons = {reason: error_code(reason) for reason in get_args(Reason)}
    print(json.dumps(document(reasons), indent=2))
    return 0
