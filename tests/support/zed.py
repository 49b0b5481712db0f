"""The real Zed on a virtual screen, driven by keys and clicks, with the server's messages recorded."""

import json
import os
import shlex
import subprocess
import time

from support.agent import SERVER, until

WIDTH, HEIGHT = 1300, 1000
_BUFFER, _MESSAGE_BOX = (300, 600), (900, 880)
_NEW_THREAD, ALLOW, _HISTORY = "F6", "F1", "F10"
_KEYMAP = [
    {"bindings": {"f6": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "acp-server"}}}]}},
    {"context": "AgentPanel", "bindings": {"f1": "agent::AllowOnce", "f10": "agent::OpenHistory"}},
]
_SETTINGS = {
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_update": False,
    "auto_install_extensions": {"html": False},
    "enable_language_server": False,
    "cursor_blink": False,
    "edit_predictions": {"provider": "none"},
    "session": {"trust_all_worktrees": True, "restore_unsaved_buffers": False},
    "agent": {"default_width": 760},
    "project_panel": {"starts_open": False},
}


class Zed:
    def __init__(self, rig, program):
        self._rig, self._program = rig, program
        self.log = rig.root / "zed.log"
        self._to_server, self._to_zed = rig.root / "to-server.jsonl", rig.root / "to-zed.jsonl"
        self._configure()
        runtime = rig.root / "run"
        runtime.mkdir(mode=0o700)
        self._env = rig.env | {name: value for name, value in os.environ.items() if name.startswith("VK_")}
        self._env |= {"XDG_RUNTIME_DIR": str(runtime), "ZED_ALLOW_ROOT": "true", "ZED_ALLOW_EMULATED_GPU": "1"}
        reading, writing = os.pipe()
        with open(reading) as display, open(writing, "w"):
            screen = "-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-noreset", "-nolisten", "tcp", "-nolisten", "unix"
            self._spawn("Xvfb", "-displayfd", str(writing), *screen, pass_fds=[writing])
            self._env["DISPLAY"] = f":{display.readline().strip()}"
        self._spawn("openbox")

    def open(self, file):
        """Start Zed on a file of the workspace, with a new thread beside it."""
        starts, updates = self.count("initialize"), self.count("session/update")
        self._process = self._spawn(self._program, self._rig.work, file)
        window = self._xdotool("search", "--sync", "--onlyvisible", "--name", file.name).split()[0]
        self._xdotool("windowmove", window, 0, 0, "windowsize", window, WIDTH - 4, HEIGHT - 30)
        self._click(_BUFFER)
        # A second press would open a second thread, and Zed would reject the first one's updates.
        self.press(_NEW_THREAD, lambda: self.count("initialize") > starts, patience_s=30)
        until(lambda: self.count("session/update") > updates)

    def quit(self):
        self.press("ctrl+q", lambda: self._process.poll() is not None)

    def load(self, title):
        self._click(_MESSAGE_BOX)
        self._xdotool("key", _HISTORY)
        self._type(title)
        self.press("Return", lambda: self.count("session/load"))
        time.sleep(8)  # the server repeats its list of commands for this long, and Zed does not say when it has it

    def edit(self, text):
        """Type at the end of the open file, without saving."""
        self._click(_BUFFER)
        self._xdotool("key", "ctrl+End")
        self._type(text)

    def prompt(self, text, *steps):
        self._rig.steps = list(steps)
        prompts = self.count("session/prompt")
        self._click(_MESSAGE_BOX)
        self._type(text)
        self.press("Return", lambda: self.count("session/prompt") > prompts)

    def press(self, key, has_worked, patience_s=4):
        """Press a key until it has its effect. Zed ignores one for a button that it has not drawn yet."""
        for _ in range(10):
            self._xdotool("key", key)
            deadline = time.monotonic() + patience_s
            while time.monotonic() < deadline:
                if has_worked():
                    return
                time.sleep(0.1)
        raise AssertionError(f"{key} had no effect")

    def count(self, method):
        return sum(message.get("method") == method for message in self._messages())

    def stop_reasons(self):
        results = (message.get("result") or {} for message in self._messages())
        return [result["stopReason"] for result in results if "stopReason" in result]

    def screenshot(self, path):
        self._let_it_draw()
        subprocess.run(["import", "-window", "root", path], env=self._env, check=True)

    def _configure(self):
        tap = self._rig.root / "acp-server"
        to_server, server, to_zed = map(shlex.quote, map(str, (self._to_server, SERVER, self._to_zed)))
        tap.write_text(f"#!/bin/sh\ntee -a {to_server} | {server} | tee -a {to_zed}\n")
        tap.chmod(0o755)
        self._to_server.touch()
        self._to_zed.touch()
        folder = self._rig.root / ".config/zed"
        folder.mkdir(parents=True)
        servers = {"agent_servers": {"acp-server": {"type": "custom", "command": str(tap)}}}
        (folder / "settings.json").write_text(json.dumps(_SETTINGS | servers))
        (folder / "keymap.json").write_text(json.dumps(_KEYMAP))

    def _spawn(self, *command, **options):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command, env=self._env, stdout=log, stderr=log, start_new_session=True, **options
            )
        self._rig.stack.callback(process.wait)
        self._rig.stack.callback(process.terminate)
        return process

    def _messages(self):
        lines = (line for path in (self._to_server, self._to_zed) for line in path.read_bytes().split(b"\n")[:-1])
        return map(json.loads, lines)

    def _click(self, point):
        self._let_it_draw()
        self._xdotool("mousemove", *point, "click", 1)

    def _type(self, text):
        self._let_it_draw()
        self._xdotool("type", "--delay", 50, text)
        self._let_it_draw()

    def _let_it_draw(self):
        """Zed does not say when it has drawn, and is slow without a graphics card."""
        time.sleep(2)

    def _xdotool(self, *words):
        command = ["xdotool", *map(str, words)]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=False, timeout=120).stdout
