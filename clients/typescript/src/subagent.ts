// A child of a session.

import type { Connection } from "./connection.ts";
import { type Event, type EventHub, EventLog, type Listener } from "./events.ts";
import { type Prompt, toInput } from "./prompts.ts";
import type { SessionDiff, TurnResult } from "./protocol.ts";
import type { Output, Result } from "./results.ts";

/** A subagent. Loop over it for the events of its latest work, until it is idle. */
export class Subagent<T = string> implements AsyncIterable<Event> {
  readonly id: string;
  readonly #connection: Connection;
  readonly #output: Output<T>;
  readonly #events: SubagentEvents;
  #result: Promise<Result<T>> | undefined; // shared by those who wait, so that each correction is sent once

  constructor(connection: Connection, id: string, output: Output<T>, events: SubagentEvents) {
    this.id = id;
    this.#connection = connection;
    this.#output = output;
    this.#events = events;
  }

  [Symbol.asyncIterator](): AsyncIterator<Event> {
    return this.#events.log[Symbol.asyncIterator]();
  }

  /**
   * Returns its latest result, once it is idle. Throws `TurnFailed` if that is an error.
   * An answer that its schema refuses is sent back to it, up to twice.
   */
  wait(): Promise<Result<T>> {
    const correct = async (correction: string) => {
      await this.send(correction);
      return this.#wait();
    };
    this.#result ??= this.#wait()
      .then((ended) => this.#output.result(ended, correct))
      .finally(() => {
        this.#result = undefined;
      });
    return this.#result;
  }

  /** Steers it if it is busy, or else sets it to work again. */
  async send(prompt: Prompt): Promise<void> {
    const params = { subagentId: this.id, input: await toInput(prompt), outputSchema: this.#output.jsonSchema };
    await this.#events.listenDuring(this.id, () => this.#connection.request("subagent/send", params));
  }

  /** Returns the work of an isolated subagent that has not been merged. */
  diff(): Promise<SessionDiff> {
    return this.#connection.request("session/diff", { sessionId: this.id });
  }

  /** Cancels it and all its descendants. */
  async cancel(): Promise<void> {
    await this.#connection.request("subagent/cancel", { subagentId: this.id });
  }

  async #wait(): Promise<TurnResult> {
    const { lastAssistantMessage, ...rest } = await this.#connection.request("subagent/wait", { subagentId: this.id });
    return { ...rest, text: lastAssistantMessage };
  }
}

/** Keeps a subagent's events, from its latest start. It unsubscribes itself when the subagent is idle. */
export class SubagentEvents implements Listener {
  log = new EventLog();
  readonly #hub: EventHub;
  #id: string | undefined;
  #requests = 0;

  constructor(hub: EventHub) {
    this.#hub = hub;
  }

  /** Listens while a request that may set the subagent to work is open, and then for as long as it works. */
  async listenDuring<R>(id: string, request: () => Promise<R>): Promise<R> {
    this.#id = id;
    this.#requests++;
    this.#hub.subscribe(id, this);
    try {
      return await request();
    } finally {
      this.#requests--;
      this.#leaveIfIdle();
    }
  }

  put(event: Event): void {
    if (event.type === "SubagentStarted") {
      this.#id ??= event.subagent;
      if (event.subagent === this.#id && this.log.ended) this.log = new EventLog();
    }
    this.log.put(event);
    if (event.type === "SubagentFinished" && event.subagent === this.#id) this.end();
  }

  end(error?: Error): void {
    if (!this.log.ended) this.log.end(error);
    this.#leaveIfIdle();
  }

  #leaveIfIdle(): void {
    if (this.#id && this.log.ended && !this.#requests) this.#hub.unsubscribe(this.#id, this);
  }
}
