// The client: one server, and its sessions.

import { resolve } from "node:path";
import { type Capabilities, handlersOf, namesOf, serve } from "./capabilities.ts";
import { Connection } from "./connection.ts";
import { EVERYTHING, Subscription } from "./events.ts";
import { type ListenerOptions, openSocket } from "./listener.ts";
import { type LaunchOptions, startServer } from "./process.ts";
import type * as protocol from "./protocol.ts";
import { CAPABILITIES, SDK_VERSION } from "./protocol.ts";
import { Output, type OutputOption } from "./results.ts";
import { Session, type ToolsOption, withTools } from "./session.ts";
import { Subagent, SubagentEvents } from "./subagent.ts";

export interface ClientOptions extends LaunchOptions, ListenerOptions, Capabilities {
  /** Whose sessions these are. No other tenant sees them. */
  tenant?: string;
}

export type SessionOptions = Omit<protocol.CreateSession, "cwd"> & ToolsOption;
export type ResumeOptions = Omit<protocol.ResumeSession, "sessionId"> & ToolsOption;

const LAUNCH_OPTIONS = ["command", "env", "inheritEnv", "home", "profile", "settings", "apiKeys"];
const OPTIONS = [...LAUNCH_OPTIONS, "url", "token", "tenant", ...Object.keys(CAPABILITIES)];

/** `await using client = await Client.open()` runs a server for the length of the block. */
export class Client implements AsyncDisposable {
  readonly #connection: Connection;

  private constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Starts a server or connects to a listener, and returns once it has answered. */
  static async open(options: ClientOptions = {}): Promise<Client> {
    // A misspelt `security` must not pass for no policy at all.
    const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
    if (unknown) throw new TypeError(`there is no option ${unknown}; there are: ${OPTIONS.join(", ")}`);
    const { url, token = process.env.ACP_SERVER_TOKEN } = options;
    const misplaced = url === undefined ? undefined : LAUNCH_OPTIONS.find((name) => name in options);
    if (misplaced) throw new TypeError(`${misplaced} is for starting a server, so it does not go with url`);
    const handlers = handlersOf(options);

    const connection = new Connection((receive) =>
      url === undefined ? startServer(options, receive) : openSocket(url, token, receive),
    );
    for (const [method, handler] of handlers) serve(connection, method, handler);
    try {
      await connection.open({
        sdkVersion: SDK_VERSION,
        clientInfo: { name: "acp-server-client" },
        tenant: options.tenant,
        capabilities: namesOf(options),
      });
    } catch (error) {
      await connection.close();
      throw error;
    }
    return new Client(connection);
  }

  /** Starts a session that works in the folder `cwd`. */
  async createSession(cwd = ".", { tools = [], ...options }: SessionOptions = {}): Promise<Session> {
    const { sessionId } = await this.#connection.request("session/create", { ...options, cwd: resolve(cwd) });
    return withTools(new Session(this.#connection, sessionId), tools);
  }

  /**
   * Goes on with a stored session. Your tools and MCP servers are not stored, so give them again.
   * If it is already open, `tools` replace those of the same names. If its folder has moved, `cwd` is the new place.
   */
  async resumeSession(sessionId: string, { tools = [], cwd, ...options }: ResumeOptions = {}): Promise<Session> {
    await this.#connection.request("session/resume", { ...options, sessionId, cwd: cwd && resolve(cwd) });
    const session = new Session(this.#connection, sessionId);
    await session.addTools(tools, { replace: true });
    return session;
  }

  /** Returns the stored sessions of one folder or of all, newest first. */
  async sessions(cwd?: string): Promise<protocol.SessionInfo[]> {
    const sessions: protocol.SessionInfo[] = [];
    let cursor: string | null | undefined;
    do {
      const page = await this.#connection.request("session/list", { cwd: cwd && resolve(cwd), cursor });
      sessions.push(...page.sessions);
      cursor = page.nextCursor;
    } while (cursor);
    return sessions;
  }

  /** Opens a stored child, to wait for it or to send it more. */
  async resumeSubagent<T = string>(subagentId: string, { output }: OutputOption<T> = {}): Promise<Subagent<T>> {
    const events = new SubagentEvents(this.#connection.events);
    let running = false;
    try {
      const resume = () => this.#connection.request("subagent/resume", { subagentId });
      ({ running } = await events.listenDuring(subagentId, resume));
    } finally {
      if (!running) events.end();
    }
    return new Subagent(this.#connection, subagentId, new Output(output), events);
  }

  /** Returns the deferred requests of all sessions that wait for an answer. */
  async approvals(): Promise<protocol.RequestApproval[]> {
    return (await this.#connection.request("approval/list", {})).approvals;
  }

  /** Returns the subagent providers, and what each can do. */
  async subagentProviders(): Promise<protocol.ProviderInfo[]> {
    return (await this.#connection.request("subagent/providers", {})).providers;
  }

  /** Returns the events of all sessions from now on, including work outside any turn. */
  watch(): Subscription {
    if (this.#connection.failure) throw this.#connection.failure;
    return new Subscription(this.#connection.events, EVERYTHING);
  }

  /** Ends the server, which interrupts its work and saves it. A listener is only left, and its turns go on. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
