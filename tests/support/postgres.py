"""A real PostgreSQL on loopback. As a pytest plugin, it shares one server among all the workers of a run."""

import contextlib
import fcntl
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "p@ss/word-0123456789"
_SPELLED = "p%40ss%2Fword-0123456789"
_SHARED = "ACP_TEST_POSTGRES"


def programs():
    """The folder of PostgreSQL's server programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    """All of its state is in its folder, so several processes can use one server."""

    def __init__(self, folder=None):
        self.folder = Path(folder or tempfile.mkdtemp(prefix="acp-postgres-"))
        self._data = self.folder / "data"
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    @property
    def port(self):
        return int((self.folder / "port").read_text())

    def url(self, database, port=None):
        return f"postgresql://agent:{_SPELLED}@127.0.0.1:{port or self.port}/{database}"

    def ensure_running(self, durable=False):
        with open(self.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._data.exists():
                self._create(durable)
                self.start()
                self.execute("postgres", f"CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'")
        return self

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode", "immediate")

    def new_database(self):
        """An empty one, whose owner has no other rights."""
        name = f"test_{os.urandom(6).hex()}"
        self.execute("postgres", f"CREATE DATABASE {name} OWNER agent")
        return name

    def execute(self, database, statement):
        """As the administrator."""
        import psycopg

        with psycopg.connect(host="127.0.0.1", port=self.port, user="admin", dbname=database, autocommit=True) as sql:
            cursor = sql.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def remove(self):
        if (self._data / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def _create(self, durable):
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--username", "admin", "--encoding", "UTF8", "--no-locale", "--no-sync", "--auth", "trust")
        (self.folder / "port").write_text(str(unused_port()))
        (self._data / "pg_hba.conf").write_text(
            "host all admin 127.0.0.1/32 trust\nhost all agent 127.0.0.1/32 scram-sha-256\n"
        )
        settings = f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n"
        with open(self._data / "postgresql.conf", "a") as file:
            file.write(f"{settings}fsync = {durable}\n")

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata", self._data, *arguments]
        done = subprocess.run(command, user=self._user, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def unused_port():
    """It is left in TIME_WAIT: for a minute, a server can ask for it, but none that asks for any port gets it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


def pytest_configure(config):
    """Only the folder is made here: the first test that needs the server starts it, and the run's end removes it."""
    if not hasattr(config, "workerinput"):
        server = Postgres()
        os.environ[_SHARED] = str(server.folder)
        config.add_cleanup(server.remove)


def _require_postgres():
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is missing: apt-get install postgresql")


@pytest.fixture(scope="session")
def postgres():
    _require_postgres()
    return Postgres(os.environ[_SHARED]).ensure_running()


@pytest.fixture
def private_postgres():
    """One that a test may crash."""
    _require_postgres()
    with contextlib.ExitStack() as stack:
        server = Postgres()
        stack.callback(server.remove)
        yield server.ensure_running()


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """The URL of an empty store of each kind, so None for the embedded one."""
    if request.param == "sqlite":
        return None
    return request.getfixturevalue("postgres").url(request.getfixturevalue("database"))


@pytest.fixture
def any_store(rig, store_url):
    """Runs a test on each kind of store."""
    rig.configure(store_table(store_url))


def store_table(url):
    """For a config.toml."""
    return f'[store]\nurl = "{url}"\n' if url else ""
