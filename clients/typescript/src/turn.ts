// A turn that has been started.

import type { Connection } from "./connection.ts";
import type { Event, EventLog } from "./events.ts";
import { type Prompt, toInput } from "./prompts.ts";
import type { AboutTurn, TurnResult } from "./protocol.ts";
import type { Output, Result } from "./results.ts";

/** A running turn. Loop over it for its events and its subagents'; it runs whether or not you do. */
export class Turn<T = string> implements AsyncIterable<Event> {
  readonly id: string;
  readonly sessionId: string;
  readonly #connection: Connection;
  readonly #output: Output<T>;
  readonly #events: EventLog;
  readonly #ended: Promise<TurnResult>;

  constructor(connection: Connection, about: AboutTurn, output: Output<T>, events: EventLog) {
    this.id = about.turnId;
    this.sessionId = about.sessionId;
    this.#connection = connection;
    this.#output = output;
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

  /** Waits for the turn to end, and returns its result. Throws `TurnFailed` if it ends in an error. */
  async result(): Promise<Result<T>> {
    return this.#output.result(await this.#ended);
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
