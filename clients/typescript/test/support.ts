// A scratch home and workspace, and a scripted model on loopback. The server between them is the real one.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, realpath, rm } from "node:fs/promises";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { Client, type ClientOptions, type Event } from "../src/index.ts";

export const KEY = "sk-test-0123456789abcdef";
export const PNG = Uint8Array.fromBase64(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
);

/** A step writes one reply of the model's, in the Chat Completions API. */
export type Step = (response: ServerResponse) => void | Promise<void>;

function send(response: ServerResponse, delta: object, finish: string | null = null): void {
  const usage = finish && { prompt_tokens: 100, completion_tokens: 10 };
  response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason: finish }], usage })}\n\n`);
  if (finish) response.end("data: [DONE]\n\n");
}

export function say(content: string): Step {
  return (response) => send(response, { content }, "stop");
}

export function call(name: string, args: object = {}): Step {
  const calls = [{ index: 0, id: "call", type: "function", function: { name, arguments: JSON.stringify(args) } }];
  return (response) => send(response, { tool_calls: calls }, "tool_calls");
}

/** Says the start of a reply, and goes on with `rest` once that is known. By default it never is. */
export function begin(content: string, rest: Promise<Step> = new Promise(() => {})): Step {
  return async (response) => {
    send(response, { content });
    await (await rest)(response);
  };
}

export const refuse: Step = (response) => {
  response.writeHead(404).end('{"error": {"message": "no such model"}}');
};

export function textOf(events: Event[]): string {
  return events.map((event) => (event.type === "Token" ? event.text : "")).join("");
}

/** Reads events up to the first of a type. */
export async function readUntil(type: Event["type"], events: AsyncIterable<Event>): Promise<Event[]> {
  const read = [];
  for await (const event of events) {
    read.push(event);
    if (event.type === type) break;
  }
  return read;
}

export async function setUp(t: TestContext, ...steps: Step[]) {
  const root = await realpath(await mkdtemp(join(tmpdir(), "acp-client-")));
  const work = join(root, "work");
  await mkdir(work);

  const requests: { authorization?: string; body: string }[] = [];
  const model = createServer(async (request, response) => {
    if (request.method !== "POST") return void response.writeHead(404).end();
    requests.push({ authorization: request.headers.authorization, body: JSON.stringify(await json(request)) });
    response.setHeader("Content-Type", "text/event-stream");
    await (steps.shift() ?? say("all done"))(response);
  });
  await once(model.listen(0, "127.0.0.1"), "listening");

  const url = `http://127.0.0.1:${(model.address() as AddressInfo).port}/v1`;
  const lab = { api: "openai-chat", base_url: url, context_window: 1_000_000, free: true };
  const launch = {
    home: join(root, "home"),
    inheritEnv: false,
    env: { HOME: root },
    settings: { model: "lab/test", providers: { lab } },
    apiKeys: { lab: KEY },
  };

  const clients: Pick<Client, "close">[] = [];
  t.after(async () => {
    await Promise.all(clients.map((client) => client.close()));
    model.close().closeAllConnections();
    await rm(root, { recursive: true });
  });
  async function connect(options: ClientOptions = {}): Promise<Client> {
    const client = await Client.open({ ...launch, ...options });
    clients.push(client);
    return client;
  }
  /** Starts `acp-server listen`, and returns its URL and a way to stop it. */
  async function listen(token: string) {
    const variables = { ACP_SERVER_HOME: launch.home, ACP_SERVER_SETTINGS: JSON.stringify(launch.settings) };
    const env = { ...variables, PATH: process.env.PATH, HOME: root, ACP_SERVER_TOKEN: token };
    const child = spawn("acp-server", ["listen", "--port", "0"], { env, stdio: ["ignore", "pipe", "ignore"] });
    const exited = once(child, "exit");
    const stop = async () => {
      child.kill();
      await exited;
    };
    clients.push({ close: stop });
    const [url] = await once(createInterface(child.stdout), "line");
    return { url: String(url), stop };
  }
  return { listen, root, work, steps, requests, launch, connect, lastRequest: () => requests.at(-1)?.body ?? "" };
}
