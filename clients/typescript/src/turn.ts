// A turn that has been started.

import type { Connection } from "./connection.ts";
import type { Event, EventLog } from "./events.ts";
import { type Prompt, toInput } from "./prompts.ts";
import type { AboutTurn, TurnResult } from "./protocol.ts";
import type { Result } from "./results.ts";

type Read<T> = (ended: TurnResult) => Promise<Result<T>>;

/** A running turn. Loop over it for its events and its subagents'; it runs whether or not you do. */
export class Turn<T = string> implements AsyncIterable<Event> {
  readonly id: string;
  readonly sessionId: string;
  readonly #connection: Connection;
  readonly #read: Read<T>;
  readonly #events: EventLog;
  readonly #ended: Promise<TurnResult>;
  #result: Promise<Result<T>> | undefined;

  constructor(connection: Connection, about: AboutTurn, read: Read<T>, events: EventLog) {
    this.id = about.turnId;
    this.sessionId = about.sessionId;
    this.#connection = connection;
    this.#read = read;
    this.#events = events;
    // The events end with the response, since a turn that has already ended sends no `Finished`.
    const end = (error?: Error) => {
      connection.events.unsubscribe(this.id, events);
      events.end(error);
    };
    this.#ended = connection.request("turn/wait", about);
    this.#ended.then(() => end(), end);
  }

  [Symbol.asyncIterator](): AsyncIterator<Event> {
    return this.#events[Symbol.asyncIterator]();
  }

  /**
   * Waits for the turn to end, and returns its result. Throws `TurnFailed` if it ends in an error.
   * If it was started with an `output` that refuses the answer, that is corrected as in `run`.
   */
  result(): Promise<Result<T>> {
    this.#result ??= this.#ended.then(this.#read);
    return this.#result;
  }

  /** Adds input that the model must answer, to whichever turn of the session runs. If none does, it starts one. */
  async steer(prompt: Prompt): Promise<void> {
    await this.#connection.request("turn/steer", { sessionId: this.sessionId, input: await toInput(prompt) });
  }

  /** Adds input that the model sees at its next step, whenever that comes. */
  async inject(prompt: Prompt): Promise<void> {
    await this.#connection.request("turn/inject", { sessionId: this.sessionId, input: await toInput(prompt) });
  }

  /** Cancels this turn, and no other. */
  async cancel(): Promise<void> {
    await this.#connection.request("turn/cancel", { sessionId: this.sessionId, turnId: this.id });
  }
}
