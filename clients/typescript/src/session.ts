// One conversation, with its turns, tools and subagents.

import { addAbortListener } from "node:events";
import { resolve } from "node:path";
import type { Connection } from "./connection.ts";
import { RequestFailed } from "./errors.ts";
import { EventLog, Subscription } from "./events.ts";
import { type Prompt, toInput } from "./prompts.ts";
import type * as protocol from "./protocol.ts";
import { Output, type OutputOption, type Result } from "./results.ts";
import { Subagent, SubagentEvents } from "./subagent.ts";
import type { Tool } from "./tools.ts";
import { Turn } from "./turn.ts";

export type TurnOptions<T> = Omit<protocol.StartTurn, "sessionId" | "input" | "outputSchema"> & OutputOption<T>;
export type RunOptions<T> = TurnOptions<T> & { signal?: AbortSignal };
export type SubagentOptions<T> = Partial<Omit<protocol.StartSubagent, "sessionId" | "prompt" | "outputSchema">> &
  OutputOption<T>;
export type ApprovalOptions<T> = Omit<protocol.AnswerApproval, "approvalId" | "approved"> & OutputOption<T>;

export interface ToolsOption {
  /** Your own tools, for the model and its subagents. */
  tools?: readonly Tool[];
}

const NOT_FOUND = -32002;

export class Session {
  readonly id: string;
  readonly #connection: Connection;

  constructor(connection: Connection, id: string) {
    this.id = id;
    this.#connection = connection;
  }

  /**
   * Runs a turn to its end. Throws `TurnFailed` if that is an error. Aborting `signal` cancels the turn.
   * An answer that `output` refuses goes back to the model, in up to two more turns.
   */
  async run<T = string>(prompt: Prompt, { output, signal, ...options }: RunOptions<T> = {}): Promise<Result<T>> {
    const answer = new Output(output);
    const [turnId, ended] = await this.#run(prompt, answer, options, signal);
    return this.#corrected(turnId, ended, answer, options, signal);
  }

  /** Queues a turn, and returns once it is stored. */
  async start<T = string>(prompt: Prompt, { output, ...options }: TurnOptions<T> = {}): Promise<Turn<T>> {
    const answer = new Output(output);
    const events = new EventLog();
    const turnId = await this.#connection.events.capture(this.id, events, () => this.#start(prompt, answer, options));
    const read = (ended: protocol.TurnResult) => this.#corrected(turnId, ended, answer, options);
    return new Turn(this.#connection, { sessionId: this.id, turnId }, read, events);
  }

  /** Returns a turn that was started earlier. If it is still queued, it now runs. */
  turn<T = string>(turnId: string, { output }: OutputOption<T> = {}): Turn<T> {
    const answer = new Output(output);
    const events = new EventLog();
    this.#connection.events.subscribe(turnId, events);
    return new Turn(this.#connection, { sessionId: this.id, turnId }, (ended) => answer.result(ended), events);
  }

  /** Returns the session's own events after a stored one, and then all that happens, in any process. */
  async follow({ afterSeq = 0 } = {}): Promise<Subscription> {
    const followId = `${this.id}/${crypto.randomUUID()}`;
    const unfollow = () => this.#request("session/unfollow", { followId }).catch(() => {}); // the session may be gone
    const events = new Subscription(this.#connection.events, followId, unfollow);
    try {
      await this.#request("session/follow", { followId, afterSeq });
    } catch (error) {
      events.close();
      throw error;
    }
    return events;
  }

  /** Returns the deferred requests of the session and its subagents that wait for an answer. */
  async approvals(): Promise<protocol.RequestApproval[]> {
    return (await this.#request("approval/list", {})).approvals;
  }

  /** Answers one of those requests, and returns the turn in which the work goes on. Add your tools first. */
  async answerApproval<T = string>(
    approvalId: string,
    approved: boolean,
    { output, ...options }: ApprovalOptions<T> = {},
  ): Promise<Turn<T>> {
    const answer = new Output(output);
    const sessionId = approvalId.slice(approvalId.indexOf("@") + 1); // whose turn goes on
    if (!(await this.approvals()).some((request) => request.approvalId === approvalId)) {
      const problem = `no approval '${approvalId}' is waiting in this session: it may have been answered`;
      throw new RequestFailed(problem, NOT_FOUND, "unknown_approval");
    }
    const params = { ...options, approvalId, approved };
    const events = new EventLog();
    const start = async () => (await this.#connection.request("approval/answer", params)).turnId;
    const turnId = await this.#connection.events.capture(sessionId, events, start);
    return new Turn(this.#connection, { sessionId, turnId }, (ended) => answer.result(ended), events);
  }

  /** Adds input that the model must answer, and returns the id of the turn that it joins or starts. */
  async steer(prompt: Prompt): Promise<string | undefined> {
    return (await this.#request("turn/steer", { input: await toInput(prompt) })).turnId ?? undefined;
  }

  /** Adds input that the model sees at its next step. It never starts or extends a turn. */
  async inject(prompt: Prompt): Promise<void> {
    await this.#request("turn/inject", { input: await toInput(prompt) });
  }

  /** Cancels the running turn and all queued ones. */
  async cancel(): Promise<void> {
    await this.#request("turn/cancel", {});
  }

  /** Changes the options that are named, and returns the session's state. `null` goes back to the default. */
  configure(changes: Omit<protocol.ConfigureSession, "sessionId">): Promise<protocol.SessionState> {
    return this.#request("session/configure", { ...changes, cwd: changes.cwd && resolve(changes.cwd) });
  }

  /** Returns a new session with this one's history and tools, plus `tools`. */
  async fork({ tools = [], ...options }: Omit<protocol.ForkSession, "sessionId"> & ToolsOption = {}): Promise<Session> {
    const { sessionId } = await this.#request("session/fork", options);
    return withTools(new Session(this.#connection, sessionId), [...this.#tools.values(), ...tools]);
  }

  /** Replaces the older history with a summary. */
  compact(): Promise<protocol.Compacted> {
    return this.#request("session/compact", {});
  }

  /** Takes back a turn and all after it, with what they changed in the files. By default it is the last. */
  undo(turnId?: string): Promise<protocol.Undone> {
    return this.#request("session/undo", { turnId });
  }

  /** Takes back the last undo. */
  redo(): Promise<protocol.Undone> {
    return this.#request("session/redo", {});
  }

  /** Returns what a turn changed in the files, or by default what the whole session did. */
  diff(turnId?: string): Promise<protocol.SessionDiff> {
    return this.#request("session/diff", { turnId });
  }

  /** Returns the stored log. */
  async events({ afterSeq = 0 } = {}): Promise<protocol.EventList["events"]> {
    const all: protocol.EventList["events"] = [];
    while (true) {
      const { events } = await this.#request("session/events", { afterSeq: Number(all.at(-1)?.seq ?? afterSeq) });
      if (!events.length) return all;
      all.push(...events);
    }
  }

  /** Cancels the session's work and frees its resources. It can be resumed later. */
  async close(): Promise<void> {
    await this.#request("session/close", {});
    this.#connection.forget(this.id);
  }

  /** Erases the session and its subagents. */
  async delete(): Promise<void> {
    await this.#request("session/delete", {});
    this.#connection.forget(this.id);
  }

  /** Returns all the tools that the model may use. */
  async tools(): Promise<protocol.ToolSpec[]> {
    return (await this.#request("tool/list", {})).tools;
  }

  /**
   * Offers tools to the model, and to its subagents. If one is refused, none is added.
   * With `replace`, they take the place of added tools of the same names.
   */
  async addTools(tools: readonly Tool[], { replace = false } = {}): Promise<void> {
    if (!tools.length) return;
    // They are in the table before the server answers, since a running turn may call one at once.
    const added = tools.filter(({ spec }) => !this.#tools.has(spec.name));
    for (const each of added) this.#tools.set(each.spec.name, each);
    try {
      await this.#request("tool/register", { tools: tools.map(({ spec }) => spec), replace });
    } catch (error) {
      for (const { spec } of added) this.#tools.delete(spec.name);
      throw error;
    }
    for (const each of tools) this.#tools.set(each.spec.name, each);
  }

  /** Withdraws tools that were added. */
  async removeTools(names: string[]): Promise<void> {
    await this.#request("tool/unregister", { names });
    for (const name of names) this.#tools.delete(name);
  }

  /** Calls a tool as the model would, through the same gates. */
  callTool(name: string, args: Record<string, unknown> = {}): Promise<protocol.ToolOutcome> {
    return this.#request("tool/call", { name, arguments: args });
  }

  /** Starts a child, which works in the background. */
  async startSubagent<T = string>(prompt: Prompt, options: SubagentOptions<T> = {}): Promise<Subagent<T>> {
    const { output, provider = "spawn", ...rest } = options;
    const answer = new Output(output);
    const params = { ...rest, provider, prompt: await toInput(prompt), outputSchema: answer.jsonSchema };
    const events = new SubagentEvents(this.#connection.events);
    const start = async () => (await this.#request("subagent/start", params)).subagentId;
    const id = await this.#connection.events.capture(this.id, events, start);
    return new Subagent(this.#connection, id, answer, events);
  }

  /** Returns the session's subagents, running or not. */
  async subagents(): Promise<protocol.SubagentInfo[]> {
    return (await this.#request("subagent/list", {})).subagents;
  }

  get #tools(): Map<string, Tool> {
    return this.#connection.tools.of(this.id);
  }

  async #run<T>(prompt: Prompt, answer: Output<T>, options: TurnOptions<T>, signal?: AbortSignal) {
    signal?.throwIfAborted();
    const turnId = await this.#start(prompt, answer, options);
    const cancel = () => this.#request("turn/cancel", { turnId }).catch(() => {}); // the wait reports a failure
    using _listener = signal && addAbortListener(signal, cancel);
    const ended = await this.#request("turn/wait", { turnId });
    signal?.throwIfAborted();
    return [turnId, ended] as const;
  }

  /** Returns a turn's result, after the turns that correct what `answer` refuses. */
  #corrected<T>(
    turnId: string,
    ended: protocol.TurnResult,
    answer: Output<T>,
    options: TurnOptions<T>,
    signal?: AbortSignal,
  ) {
    let latest = turnId;
    const correct = async (correction: string, maxCostUsd?: number | null) => {
      const idempotencyKey = `correction of ${latest}`; // so that a repeat of an idempotent run finds the same ones
      const next = { idempotencyKey, maxCostUsd, until: options.until };
      const [id, again] = await this.#run(correction, answer, next, signal);
      latest = id;
      return again;
    };
    return answer.result(ended, correct, options.maxCostUsd);
  }

  async #start<T>(prompt: Prompt, answer: Output<T>, options: TurnOptions<T>): Promise<string> {
    const params = { ...options, input: await toInput(prompt), outputSchema: answer.jsonSchema };
    return (await this.#request("turn/start", params)).turnId;
  }

  #request<M extends keyof protocol.Requests>(method: M, params: Omit<protocol.Requests[M]["params"], "sessionId">) {
    return this.#connection.request(method, { ...params, sessionId: this.id } as protocol.Requests[M]["params"]);
  }
}

/** Adds a new session's tools. If they are refused, deletes the session, which the caller would never see. */
export async function withTools(session: Session, tools: readonly Tool[]): Promise<Session> {
  try {
    await session.addTools(tools);
  } catch (error) {
    await session.delete();
    throw error;
  }
  return session;
}
