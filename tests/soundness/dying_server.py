"""The real server, which kills itself at the moment that DIE_AT names. `NAME:2` is the second moment with a name.

A moment follows each write to the store, and is named after the types of the events written, or else `posted`. Another,
`replacing`, comes before a file in WORKSPACE is made or replaced. All are also named `any`.
"""

import json
import os
import signal
import sys
from collections import Counter

from acp_runtime.store.sql import SqlSession, SqlStore
from acp_server.__main__ import main

passed = Counter()


def reach(*names):
    passed.update({"any", *names})
    name, _, count = os.environ["DIE_AT"].partition(":")
    if passed[name] == int(count or 1):
        os.kill(os.getpid(), signal.SIGKILL)


def follow(owner, method, names_of):
    write = getattr(owner, method)

    async def write_and_reach(self, *arguments):
        result = await write(self, *arguments)
        reach(*names_of(arguments[1]))
        return result

    setattr(owner, method, write_and_reach)


def types_of(bodies):
    return [json.loads(body)["type"] for body in bodies]


def audit(event, arguments):
    if event in ("os.rename", "os.link") and os.fsdecode(arguments[1]).startswith(os.environ["WORKSPACE"]):
        reach("replacing")


if __name__ == "__main__":
    follow(SqlStore, "create", types_of)
    follow(SqlSession, "append", types_of)
    follow(SqlSession, "post", lambda _: ["posted"])
    sys.addaudithook(audit)
    main()
