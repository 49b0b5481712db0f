"""A real `acp-server listen`, and the raw clients over its socket."""

import contextlib
import socket
import subprocess
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.agent import PATIENCE, SERVER, Agent, Editor
from support.host import Host

TOKEN = "token-for-the-default-tenant"


class Listener:
    """The process, and the clients that were connected to it. Leaving the block ends them all."""

    def __init__(self, env, cwd, *arguments):
        self.log, self.clients = Path(env["HOME"], "listener.log"), []
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([SERVER, "listen", *arguments], env=env, cwd=cwd, stdout=-1, stderr=log)
        self.url = self.process.stdout.readline().decode().strip()
        assert self.url, self.log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.cut()
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()
            self.process.stdout.close()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def connect(self, kind, token=TOKEN, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        opened = connect(self.url, additional_headers=headers, proxy=None, max_size=None, legacy=True, **options)
        self.clients.append(kind(opened, self.log))
        return self.clients[-1]

    def editor(self, token=TOKEN, **capabilities):
        editor = self.connect(SocketEditor, token)
        editor.initialize(**capabilities)
        return editor

    def host(self, handlers=None, token=TOKEN, **options):
        """Connect an SDK client that answers `handlers`, whose names say which capabilities to offer."""
        host = self.connect(SocketHost, token, **options)
        host.handlers = {f"host/{name}": handler for name, handler in (handlers or {}).items()}
        capabilities = {name.split("/")[0] for name in handlers or ()} - {"tool"}
        host.ask("initialize", sdkVersion=1, capabilities=list(capabilities))
        return host


class OverSocket(Agent):
    def __init__(self, opened, log):
        self.socket, self._stderr = opened, log
        self._start_reading(self._lines())

    def write(self, data):
        try:
            for line in data.splitlines():
                self.socket.send(line, text=True)
        except ConnectionClosed as closed:
            raise BrokenPipeError from closed

    def cut(self):
        """End the connection without a word, as a network does."""
        with contextlib.suppress(OSError):
            self.socket.socket.shutdown(socket.SHUT_RDWR)
        self.reading.set()
        self.wait_until_closed()

    def wait_until_closed(self):
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive()

    def _lines(self):
        with contextlib.suppress(ConnectionClosed):
            for frame in self.socket:
                yield frame.encode() + b"\n"


class SocketEditor(OverSocket, Editor):
    pass


class SocketHost(OverSocket, Host):
    pass
