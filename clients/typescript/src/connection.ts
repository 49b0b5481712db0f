// The JSON-RPC connection to one server: requests both ways, their cancellation, and the end.

import { setTimeout as sleep } from "node:timers/promises";
import {
  JSONRPCClient,
  JSONRPCErrorCode,
  JSONRPCErrorException,
  JSONRPCServer,
  JSONRPCServerAndClient,
} from "json-rpc-2.0";
import { type AcpError, ClientClosed, RequestFailed, ServerDied } from "./errors.ts";
import { EventHub } from "./events.ts";
import type { HostRequests, Initialize, Notifications, Requests } from "./protocol.ts";
import { ToolTable } from "./tools.ts";

export interface Transport {
  /** Resolves, with the cause, when the other end has gone. */
  ended: Promise<ServerDied>;
  /** Whether the server is to end with this connection. */
  ownsServer: boolean;
  send(message: string): void;
  close(): Promise<void>;
}

type Handler<M extends keyof HostRequests> = (
  params: HostRequests[M]["params"],
  signal: AbortSignal,
) => Promise<HostRequests[M]["result"]>;

export const GRACE_MS = 5000;
const START_TIMEOUT_S = 30;
const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;

export class Connection {
  readonly events = new EventHub();
  readonly tools = new ToolTable();
  readonly #rpc: JSONRPCServerAndClient;
  readonly #transport: Transport;
  readonly #running = new Map<unknown, AbortController>();
  #failure: AcpError | undefined;
  #closed: Promise<void> | undefined;

  constructor(openTransport: (receive: (message: string) => void) => Transport) {
    const client = new JSONRPCClient((message) => this.#transport.send(JSON.stringify(message)));
    this.#rpc = new JSONRPCServerAndClient(new JSONRPCServer(), client);
    this.#rpc.addMethod("progress", (report) => this.events.publish(report));
    this.#rpc.addMethod("$/cancel_request", ({ requestId }) => this.#running.get(requestId)?.abort());
    this.answer("host/tool/call", (call, signal) => this.tools.call(call, signal));
    this.#transport = openTransport((message) => void this.#receive(message));
    void this.#transport.ended.then((death) => this.#end(death));
  }

  /** Why the connection is of no more use, if it is not. */
  get failure(): AcpError | undefined {
    return this.#closed ? new ClientClosed() : this.#failure;
  }

  async open(params: Initialize): Promise<void> {
    const silence = new ServerDied(`the server did not answer within ${START_TIMEOUT_S} s`);
    const timer = setTimeout(() => this.#end(silence), START_TIMEOUT_S * 1000);
    try {
      await this.request("initialize", params);
    } finally {
      clearTimeout(timer);
    }
  }

  async request<M extends keyof Requests>(method: M, params: Requests[M]["params"]): Promise<Requests[M]["result"]> {
    if (this.failure) throw this.failure;
    try {
      return await this.#rpc.request(method, checkSize(params));
    } catch (error) {
      if (!(error instanceof JSONRPCErrorException)) throw error;
      throw this.failure ?? new RequestFailed(error.message, error.code, error.data?.reason);
    }
  }

  notify<M extends keyof Notifications>(method: M, params: Notifications[M]["params"]): void {
    this.#rpc.notify(method, params);
  }

  /** Answers one of the server's requests. The handler's signal is aborted if the server stops waiting. */
  answer<M extends keyof HostRequests>(method: M, handler: Handler<M>): void {
    this.#rpc.addMethodAdvanced(method, async ({ id = null, params }) => {
      const controller = new AbortController();
      this.#running.set(id, controller);
      try {
        return { jsonrpc: "2.0", id, result: checkSize(await handler(params, controller.signal)) };
      } catch (error) {
        return { jsonrpc: "2.0", id, error: { code: JSONRPCErrorCode.InternalError, message: String(error) } };
      } finally {
        this.#running.delete(id);
      }
    });
  }

  /** Drops the tools of a session that has been closed, and ends its followers. */
  forget(sessionId: string): void {
    this.tools.forget(sessionId);
    this.events.end(undefined, `${sessionId}/`);
  }

  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close(): Promise<void> {
    if (this.#transport.ownsServer && !this.#failure) {
      // Unlike a closed pipe, this lets the server settle its budget permits with us.
      const answered = this.#rpc.request("shutdown", {}).then(undefined, () => {});
      await Promise.race([answered, sleep(GRACE_MS, undefined, { ref: false })]);
    }
    await this.#transport.close();
  }

  async #receive(message: string): Promise<void> {
    try {
      await this.#rpc.receiveAndSend(JSON.parse(message));
    } catch {
      this.#end(new ServerDied(`the server sent what is not JSON-RPC: ${JSON.stringify(message.slice(0, 200))}`));
    }
  }

  #end(death: ServerDied): void {
    this.#failure ??= death;
    this.#rpc.rejectAllPendingRequests(death.message);
    for (const controller of this.#running.values()) controller.abort();
    this.events.end(this.#closed ? undefined : this.#failure);
  }
}

/** Refuses a message that is too long. The server could not tell which one it was, so nobody would get an answer. */
function checkSize<T>(value: T): T {
  if (Buffer.byteLength(JSON.stringify(value)) > MAX_MESSAGE_BYTES - 1024) {
    throw new RequestFailed(
      `the message is longer than ${MAX_MESSAGE_BYTES >> 20} MiB`,
      JSONRPCErrorCode.InvalidRequest,
    );
  }
  return value;
}
