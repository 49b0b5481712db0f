// The server as a child process, and as a transport.

import { spawn } from "node:child_process";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GRACE_MS, type Transport } from "./connection.ts";
import { ServerDied } from "./errors.ts";

export interface LaunchOptions {
  /** The program to start and its arguments. By default it is `acp-server`, on the PATH. */
  command?: readonly string[];
  /** Added to the environment. `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
  /** If false, the server inherits only the variables that programs need to run, such as PATH and HOME. */
  inheritEnv?: boolean;
  /** The folder of the settings and the sessions. */
  home?: string;
  /** A `[profiles.NAME]` of the settings. */
  profile?: string;
  /** Settings in the shape of config.toml, which override the files. */
  settings?: Record<string, unknown>;
  /** API keys, by the provider's name. */
  apiKeys?: Record<string, string>;
}

const STDERR_CHARS = 8 * 1024;
const HOW_TO_INSTALL =
  "Install it with `pip install .` in a clone of acp-server (it needs Python 3.15), or pass its path as `command`";
const BASIC_VARIABLES = `PATH HOME USER LOGNAME SHELL LANG TZ TMPDIR
  PATHEXT SYSTEMROOT COMSPEC USERNAME USERPROFILE APPDATA LOCALAPPDATA TEMP TMP`.split(/\s+/);

/** Starts a server, and passes each line of its output to `receive`. */
export function startServer(options: LaunchOptions, receive: (message: string) => void): Transport {
  const command = options.command ?? ["acp-server"];
  const [program, ...args] = command;
  if (!Array.isArray(command) || !program) {
    throw new TypeError('command is a list of a program and its arguments, such as ["acp-server"]');
  }
  if (options.profile) args.push("--profile", options.profile);
  // In its own process group the server gets no Ctrl-C from the terminal, so the caller decides what that means.
  const child = spawn(program, args, { env: environment(options), detached: true, windowsHide: true });

  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_CHARS);
  });
  child.stdout.setEncoding("utf8").on("data", splitLines(receive));
  child.stdin.on("error", () => {}); // a broken pipe means an exit, which is reported below

  const ended = new Promise<ServerDied>((report) => {
    child.on("error", (error: NodeJS.ErrnoException) => {
      const problem = error.code === "ENOENT" ? `was not found. ${HOW_TO_INSTALL}` : `cannot be started: ${error.code}`;
      report(new ServerDied(`${program} ${problem}`));
    });
    child.on("close", (code, signal) => {
      const how = signal ? `was ended by ${signal}` : `exited with status ${code}`;
      report(new ServerDied(`the server ${how}`, code, stderr.trim()));
    });
    child.on("exit", async () => {
      await sleep(500, undefined, { ref: false }); // something that it started may hold the pipes
      child.stdout.destroy();
      child.stderr.destroy();
    });
  });

  return {
    ended,
    ownsServer: true,
    send: (message) => void child.stdin.write(`${message}\n`),
    async close() {
      child.stdin.end(); // which tells it to save and exit
      const timer = setTimeout(() => child.kill("SIGKILL"), GRACE_MS);
      await ended;
      clearTimeout(timer);
    },
  };
}

function environment({ env, inheritEnv = true, home, settings, apiKeys = {} }: LaunchOptions): NodeJS.ProcessEnv {
  const inherited = inheritEnv ? process.env : Object.fromEntries(BASIC_VARIABLES.map((it) => [it, process.env[it]]));
  const variables: NodeJS.ProcessEnv = { ...inherited, ...env };
  if (home !== undefined) variables.ACP_SERVER_HOME = resolve(home);
  if (settings) variables.ACP_SERVER_SETTINGS = JSON.stringify(settings);
  if (Object.keys(apiKeys).length) variables.ACP_SERVER_API_KEYS = JSON.stringify(apiKeys);
  return variables;
}

/** Returns a consumer of text that calls `receive` for each line. Only a line feed ends one. */
function splitLines(receive: (line: string) => void): (text: string) => void {
  let unfinished = "";
  return (text) => {
    const lines = text.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    lines.forEach(receive);
  };
}
