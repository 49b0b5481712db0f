"""Ends our child processes if this process dies without ending them, as after SIGKILL. For Linux and macOS.

The watchdog reads a pipe that only we hold, on which we list the leaders of our children's sessions, and any child that
leads none. The kernel closes the pipe when we die. It is a shell script, since a second Python would take ten times the
memory and start slowly.
"""

import atexit
import logging
import os
import subprocess
import sys
from contextlib import suppress

assert sys.platform != "win32"

log = logging.getLogger(__name__)

_SCRIPT = r"""
trap '' HUP INT TERM
sessions=' '
while read -r change leader; do
    case $change in
        add) sessions="$sessions$leader " ;;
        remove) sessions="${sessions%% $leader *} ${sessions#* $leader }" ;;
    esac
done
[ "$sessions" = ' ' ] && exit

# `timeout` and job control make more process groups in a session. Only Linux lists them.
groups=$sessions
for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" || continue
    set -f -- ${line##*) }
    [ $# -gt 20 ] || continue  # a line feed in a program's name must not let that name pass for the fields
    group=$3 session=$4
    case $groups in *" $group "*) continue ;; esac
    case $sessions in *" $session "*) groups="$groups$group " ;; esac
done

# Half a second to clean up. A group is forgotten as soon as it is empty, because its id can then be used again.
for signal in TERM 0 0 0 0 0 0 0 0 0 KILL; do
    left=
    for group in $groups; do
        { kill -s $signal -- "-$group" || kill -s $signal "$group"; } && left="$left $group"
    done
    groups=$left
    [ -n "$groups" ] || exit
    command -p sleep 0.05
done
"""


class Watchdog:
    """The list of sessions to end, and the process that holds a copy of it."""

    def __init__(self) -> None:
        self._leaders: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the process, unless it is running. Raises `OSError`."""
        if self._process and self._process.poll() is None:
            return
        self._discard()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "acp-server-watchdog"],
            bufsize=0,
            cwd="/",
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that it survives a signal to our whole group
        )
        assert self._process.stdin
        os.set_blocking(self._process.stdin.fileno(), False)
        for leader in self._leaders:
            self._send("add", leader)

    def add(self, leader: int) -> None:
        self._leaders.add(leader)
        self._send("add", leader)

    def remove(self, leader: int) -> None:
        """Take a leader off the list. Call this before reaping it, while its id cannot be another process's."""
        if leader in self._leaders:
            self._leaders.remove(leader)
            self._send("remove", leader)

    def close(self) -> None:
        """Have the sessions that are still listed ended, and reap the process."""
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                assert self._process.stdin
                self._process.stdin.close()
                self._process.wait(2)

    def _send(self, change: str, leader: int) -> None:
        if self._process is None:
            return
        assert self._process.stdin
        try:
            os.write(self._process.stdin.fileno(), f"{change} {leader}\n".encode())
        except OSError as error:  # it was killed or stopped, and must not act on a list that is out of date
            log.warning("the watchdog is not reading (%s); the next child process starts a new one", error)
            self._discard()

    def _discard(self) -> None:
        if self._process:
            self._process.kill()
            self.close()
            self._process = None


watchdog = Watchdog()
atexit.register(watchdog.close)
