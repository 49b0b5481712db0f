"""The entry point. Serving without options is the path that must start fast, so it loads no argument parser."""

import gc
import sys


def main() -> None:
    gc.disable()  # until `garbage.resume_collection`
    if len(sys.argv) > 1:
        from acp_server.cli.main import dispatch

        sys.exit(dispatch(sys.argv[1:]))
    from acp_server.serve import serve
    from acp_server.settings.sources import Flags

    serve(Flags())


if __name__ == "__main__":
    main()
