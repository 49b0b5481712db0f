// A running `acp-server listen` as a transport. Each text frame is one message.

import { once } from "node:events";
import { text } from "node:stream/consumers";
import { WebSocket } from "ws";
import { GRACE_MS, type Transport } from "./connection.ts";
import { ServerDied } from "./errors.ts";

export interface ListenerOptions {
  /** The URL of a running `acp-server listen`, to use in place of starting a server. */
  url?: string | URL;
  /** Its token. By default it is the variable ACP_SERVER_TOKEN. */
  token?: string;
}

const KEEP_ALIVE_MS = 20_000;

/** Connects to a listener, and passes each of its messages to `receive`. */
export function openSocket(
  url: string | URL,
  token: string | undefined,
  receive: (message: string) => void,
): Transport {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const socket = new WebSocket(url, { headers, perMessageDeflate: false, maxPayload: 0 });
  const opened = once(socket, "open");
  opened.catch(() => {}); // `ended` reports it

  let problem: string | undefined;
  socket.on("message", (data) => receive(String(data)));
  socket.on("upgrade", (response) => response.socket.setKeepAlive(true, KEEP_ALIVE_MS));
  socket.on("unexpected-response", async (_, response) => {
    const said = await text(response).catch(String);
    problem = `the listener answered HTTP ${response.statusCode}: ${said.trim().slice(0, 500)}`;
    socket.terminate();
  });
  socket.on("error", (error: NodeJS.ErrnoException) => {
    problem ??= `the listener cannot be reached: ${error.message || error.code}`;
  });
  const ended = new Promise<ServerDied>((report) => {
    socket.on("close", (code) => report(new ServerDied(problem ?? `the server closed the connection (${code})`)));
  });

  return {
    ended,
    ownsServer: false,
    send: (message) =>
      void opened.then(
        () => socket.send(message),
        () => {},
      ),
    async close() {
      socket.close();
      const timer = setTimeout(() => socket.terminate(), GRACE_MS);
      await ended;
      clearTimeout(timer);
    },
  };
}
