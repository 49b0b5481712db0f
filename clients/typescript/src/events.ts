// Routing progress events to those who read them.
//
// An event's topics are its session and turn, and those of each ancestor that started that session. A subagent's
// start and end also have its own id as a topic, and a follower's copy has only the follower's.

import type { ProgressEvent, ProgressReport } from "./protocol.ts";

/** A progress event, with the id of the session or subagent that it is about. It is plain JSON. */
export type Event = ProgressEvent & { sessionId: string };

export interface Listener {
  put(event: Event, topics: readonly string[]): void;
  end(error?: Error): void;
}

export const EVERYTHING = "";
const BACKLOG_CHARS = 16 * 1024 * 1024; // of JSON: some 150,000 tokens

/** The latest events of one topic. Each loop over it starts at the first that is kept, and then follows live. */
export class EventLog implements Listener, AsyncIterable<Event> {
  readonly #entries = new Map<number, { event: Event; size: number }>();
  #first = 0;
  #size = 0;
  #changed = Promise.withResolvers<void>();
  #error: Error | undefined;
  ended = false;

  put(event: Event): void {
    const size = JSON.stringify(event).length;
    this.#entries.set(this.#first + this.#entries.size, { event, size });
    this.#size += size;
    while (this.#size > BACKLOG_CHARS && this.#entries.size > 1) {
      this.#size -= this.#entries.get(this.#first)?.size ?? 0;
      this.#entries.delete(this.#first++);
    }
    this.#wake();
  }

  end(error?: Error): void {
    this.ended = true;
    this.#error = error;
    this.#wake();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Event> {
    let next = 0;
    while (true) {
      const event = this.#entries.get(Math.max(next, this.#first))?.event;
      if (event && next < this.#first) {
        const message = `${this.#first - next} events were dropped here, because they were not read in time`;
        next = this.#first;
        yield { type: "Notice", sessionId: event.sessionId, message };
      } else if (event) {
        next++;
        yield event;
      } else if (!this.ended) {
        await this.#changed.promise;
      } else if (this.#error) {
        throw this.#error;
      } else {
        return;
      }
    }
  }

  #wake(): void {
    this.#changed.resolve();
    this.#changed = Promise.withResolvers();
  }
}

/** Events that keep coming until `close` is called, a loop over them is left, or the client is closed. */
export class Subscription implements AsyncIterable<Event>, Disposable {
  readonly #log = new EventLog();
  readonly #stop: () => void;

  constructor(hub: EventHub, topic: string, onClose: () => void = () => {}) {
    hub.subscribe(topic, this.#log);
    this.#stop = () => {
      hub.unsubscribe(topic, this.#log);
      onClose();
    };
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Event> {
    try {
      yield* this.#log;
    } finally {
      this.close();
    }
  }

  close(): void {
    if (this.#log.ended) return;
    this.#log.end();
    this.#stop();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

export class EventHub {
  readonly #listeners = new Map<string, Set<Listener>>();
  readonly #inherited = new Map<string, string[]>(); // the topics of each subagent that is at work

  publish({ sessionId, followId, event: data }: ProgressReport): void {
    const event: Event = { ...data, sessionId };
    const topics = followId ? [followId] : this.#topicsOf(event);
    for (const topic of topics) {
      for (const listener of this.#listeners.get(topic) ?? []) listener.put(event, topics);
    }
  }

  subscribe(topic: string, listener: Listener): void {
    this.#listeners.getOrInsert(topic, new Set()).add(listener);
  }

  unsubscribe(topic: string, listener: Listener): void {
    this.#listeners.get(topic)?.delete(listener);
    if (!this.#listeners.get(topic)?.size) this.#listeners.delete(topic);
  }

  /**
   * Starts work in a session, subscribes a listener to it, and returns the work's id.
   * Its first events may come before its id, so those are kept and passed on.
   */
  async capture(sessionId: string, listener: Listener, start: () => Promise<string>): Promise<string> {
    const early: [Event, readonly string[]][] = [];
    const recorder: Listener = { put: (event, topics) => early.push([event, topics]), end() {} };
    this.subscribe(sessionId, recorder);
    try {
      const id = await start();
      this.subscribe(id, listener);
      for (const [event, topics] of early) {
        if (topics.includes(id)) listener.put(event, topics);
      }
      return id;
    } finally {
      this.unsubscribe(sessionId, recorder);
    }
  }

  /** Ends the listeners of all topics, or of those that start with `prefix`. */
  end(error: Error | undefined, prefix = ""): void {
    for (const [topic, listeners] of this.#listeners) {
      if (!topic.startsWith(prefix)) continue;
      this.#listeners.delete(topic);
      for (const listener of listeners) listener.end(error);
    }
  }

  #topicsOf(event: Event): string[] {
    const topics = [...(this.#inherited.get(event.sessionId) ?? [EVERYTHING]), event.sessionId];
    if (event.run) topics.push(event.run);
    if (event.type === "SubagentStarted") this.#inherited.set(event.subagent, topics);
    else if (event.type === "SubagentFinished") this.#inherited.delete(event.subagent);
    else return topics;
    return [...topics, event.subagent];
  }
}
