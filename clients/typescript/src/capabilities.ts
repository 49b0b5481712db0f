// Objects and functions as capabilities. Their types and their dispatch derive from the generated protocol.

import type { Connection } from "./connection.ts";
import { CAPABILITIES, type Complete, type Completion, type Done, type HostRequests } from "./protocol.ts";

type Name = keyof typeof CAPABILITIES;
type Awaitable<T> = T | Promise<T>;

/** `signal` is aborted when the server stops waiting for the answer. */
export interface CallContext {
  signal: AbortSignal;
}

export interface ModelContext extends CallContext {
  /** Streams a piece of the reply, as a `Token` or a `Thought`. */
  delta(piece: { text: string } | { thought: string }): void;
}

interface ShortAnswers {
  "host/approval/request": boolean;
  "host/questions/ask": string | null;
  "host/credentials/resolve": string | null;
}

type Answer<M extends keyof HostRequests> = HostRequests[M]["result"] extends Done
  ? unknown
  : HostRequests[M]["result"] | (M extends keyof ShortAnswers ? ShortAnswers[M] : never);

type Method<M extends keyof HostRequests> = M extends "host/model/complete"
  ? (request: Complete, context: ModelContext) => Awaitable<Completion>
  : (request: HostRequests[M]["params"], context: CallContext) => Awaitable<Answer<M>>;

type Methods<N extends Name, Among> = {
  [M in keyof HostRequests & Among as M extends `host/${N}/${infer Short}` ? Short : never]: Method<M>;
};

/** A capability with one method is a function. Any other is an object with its methods, some of them optional. */
export type Capability<N extends Name> = (typeof CAPABILITIES)[N] extends readonly [infer Only extends string]
  ? Method<`host/${N}/${Only}` & keyof HostRequests>
  : Methods<N, Exclude<keyof HostRequests, Optional>> & Partial<Methods<N, Optional>>;

export type Capabilities = { [N in Name]?: Capability<N> };

/** The methods that may be left out, and the answers that they then give. */
const DEFAULTS = {
  "host/security/authorizeTool": () => ({ decision: "allow" }), // the built-in gate still has its say
  "host/security/screenInput": () => ({ outcome: "pass" }),
  "host/definitions/delegatesFor": () => ({ ids: [] }),
  "host/budget/acquire": () => ({ granted: true }),
  "host/budget/record": () => {},
  "host/memory/remember": () => Promise.reject(new Error("this memory is read-only")),
  "host/memory/threadSummary": () => ({ summary: null }),
  "host/experience/recall": () => ({ items: [] }),
  "host/experience/record": () => {},
  "host/model/complete": () => Promise.reject(new Error("the model capability has no method complete")),
} satisfies { [M in keyof HostRequests]?: Method<M> };
type Optional = keyof typeof DEFAULTS;

type Handler = (request: unknown, context: ModelContext) => unknown;

/** Returns the handler of each request that the given capabilities answer. Throws if one lacks a method. */
export function handlersOf(capabilities: Capabilities): Map<keyof HostRequests, Handler> {
  const handlers = new Map<keyof HostRequests, Handler>();
  for (const name of namesOf(capabilities)) {
    const methods = CAPABILITIES[name];
    const provider = methods.length === 1 ? { [methods[0]]: capabilities[name] } : Object(capabilities[name]);
    if (!methods.some((method) => typeof provider[method] === "function")) {
      throw new TypeError(`${name} must be ${methods.length === 1 ? "a function" : `an object with ${methods}`}`);
    }
    for (const method of methods) {
      const request = `host/${name}/${method}` as keyof HostRequests;
      const handler = provider[method]?.bind(provider) ?? DEFAULTS[request as Optional];
      if (!handler) throw new TypeError(`${name} needs a method ${method}(request)`);
      handlers.set(request, handler);
    }
  }
  return handlers;
}

export function namesOf(capabilities: Capabilities): Name[] {
  return (Object.keys(CAPABILITIES) as Name[]).filter((name) => capabilities[name]);
}

/** Answers a request with a user's handler. */
export function serve(connection: Connection, method: keyof HostRequests, handler: Handler): void {
  connection.answer(method, async (params, signal) => {
    const delta: ModelContext["delta"] = (piece) => {
      if ("request" in params) connection.notify("model/delta", { request: params.request, ...piece });
    };
    return onTheWire(method, await handler(params, { signal, delta })) as HostRequests[typeof method]["result"];
  });
}

/** Returns an answer in its full form. Where the server expects none, whatever the handler returned is dropped. */
function onTheWire(method: keyof HostRequests, answer: unknown): unknown {
  const isShort = typeof answer !== "object" || answer === null;
  switch (method) {
    case "host/approval/request":
      return isShort ? { approved: answer === true } : answer;
    case "host/questions/ask":
      return isShort ? { answer: answer ?? null } : answer;
    case "host/credentials/resolve":
      return isShort ? { apiKey: answer ?? null } : answer;
    case "host/budget/record":
    case "host/experience/record":
    case "host/learning/turnComplete":
      return {};
    default:
      return answer ?? null;
  }
}
