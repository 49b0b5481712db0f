"""The entry point. Serving without options is the path that must start fast, so it loads no argument parser."""

import os
import sys

from acp_server import startup
lazy from acp_server.cli.main import dispatch
lazy from acp_server.serve import serve
lazy from acp_server.settings.sources import Flags


def main() -> None:
    startup.begin()
    if len(sys.argv) > 1 or os.isatty(0):
        sys.exit(dispatch(sys.argv[1:]))
    serve(Flags())


if __name__ == "__main__":
    main()
