"""A scratch home and workspace, a scripted model, and real server processes between them."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import threading

from support.agent import PATIENCE, SERVER, Editor, until
from support.model import Model, say

KEY = "sk-test-0123456789abcdef"
APIS = ["openai-chat", "openai-responses", "anthropic"]


class Rig:
    """The model plays `steps`, one for each request, and then `otherwise`. A step is a reply or makes one."""

    def __init__(self, root, stack):
        self.root, self.stack = root, stack
        self.home, self.work = root / "home", root / "work"
        self.home.mkdir()
        self.work.mkdir()
        self.steps = []
        self.otherwise = say("all done")
        self.model = stack.enter_context(Model(self._script))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "ACP_SERVER_HOME": str(self.home), "LAB_KEY": KEY}
        self.agents = []
        self.configure()

    @property
    def last(self):
        return self.model.requests[-1]

    def configure(self, extra="", api="openai-chat", model="lab/test"):
        url = self.model.url.removesuffix("/v1") if api == "anthropic" else self.model.url
        provider = f'api = "{api}"\nbase_url = "{url}"\napi_key_env = "LAB_KEY"\ncontext_window = 1000000\n'
        provider += "free = true\n" if model == "lab/test" else ""  # spares each process the loading of the price list
        (self.home / "config.toml").write_text(f'model = "{model}"\n[providers.lab]\n{provider}{extra}')

    def spawn(self, *arguments, kind=Editor):
        agent = kind(self.env, self.root, arguments)
        self.agents.append(agent)
        self.stack.callback(agent.close)
        return agent

    def editor(self, **capabilities):
        agent = self.spawn()
        agent.initialize(**capabilities)
        return agent

    def open(self, mode=None, **capabilities):
        agent = self.editor(**capabilities)
        session = agent.ask("session/new", cwd=str(self.work), mcpServers=[])["sessionId"]
        agent.heard("available_commands_update")  # which follows the response
        if mode:
            agent.ask("session/set_mode", sessionId=session, modeId=mode)
        return agent, session

    def reopen(self, session, method="session/load"):
        agent = self.editor()
        agent.ask(method, sessionId=session, cwd=str(self.work), mcpServers=[])
        return agent

    def begin(self, agent, session, *steps, text="go"):
        self.steps = list(steps)
        return agent.prompt(session, text)

    def turn(self, agent, session, *steps, text="go"):
        """Run a turn to its end, and return the tool results in the model's last request."""
        assert self.begin(agent, session, *steps, text=text).result()["stopReason"] == "end_turn"
        return self.last.results()

    def command(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "cwd": self.work, "timeout": PATIENCE} | options
        return subprocess.run(
            [SERVER, *arguments], env=self.env, capture_output=True, text=True, check=False, **options
        )

    def on_a_terminal(self, arguments, *dialogue):
        """Run a command that must succeed, answer each prompt when it appears, and return what the terminal showed."""
        ours, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        process = subprocess.Popen([SERVER, *arguments], env=self.env, cwd=self.work, start_new_session=True, **streams)
        screen = ""
        try:
            for prompt, answer in dialogue:
                start = len(screen)
                while prompt not in screen[start:]:
                    assert select.select([ours], [], [], PATIENCE)[0], screen
                    screen += os.read(ours, 4096).decode()
                os.write(ours, f"{answer}\n".encode())
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
        return screen

    def file(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def uninstall(self, module):
        """Have the servers that start from now on find no such module."""
        (self.root / "sitecustomize.py").write_text(f"import sys\nsys.modules[{module!r}] = None")
        self.env["PYTHONPATH"] = str(self.root)

    def stored(self):
        """Every byte of the store."""
        return b"".join(path.read_bytes() for path in (self.home / "store").iterdir())

    def gate(self):
        gate = Gate()
        self.stack.callback(gate.open)
        return gate

    def sleeper(self):
        sleeper = Sleeper(self.root / f"pid-{os.urandom(4).hex()}")
        self.stack.callback(sleeper.end)
        return sleeper

    def _script(self, request):
        step = self.steps.pop(0) if self.steps else self.otherwise
        return step(request) if callable(step) else step


class Gate:
    """Holds up a model's reply, or a handler's answer, until it is opened."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()
        self.open = self._opened.set

    def then(self, answer):
        def held(_):
            self._reached.set()
            self._opened.wait(PATIENCE)
            return answer

        return held

    def wait(self):
        assert self._reached.wait(PATIENCE)


class Sleeper:
    """A command that runs for minutes."""

    def __init__(self, pid_file):
        self._pid_file = pid_file
        self.command = f"sh -c 'echo $$ > {pid_file}; exec sleep 300'"
        self.wait_command = f"until [ -s {pid_file} ]; do sleep 0.01; done"

    @property
    def pid(self):
        return int(self._pid_file.read_text() or 0) if self._pid_file.exists() else 0

    def wait(self):
        until(lambda: self.pid)

    def gone(self):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(self.pid)], capture_output=True, check=False).stdout
        return state.strip()[:1] in (b"", b"Z")

    def end(self):
        if self.pid and not self.gone():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
