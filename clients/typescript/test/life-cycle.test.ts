import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { Client, ClientClosed } from "../src/index.ts";
import { begin, KEY, readUntil, setUp } from "./support.ts";

/** Returns a command for the real server that notes its process id, and a way to read that. */
function watched(root: string) {
  const file = join(root, "server.pid");
  const command = ["sh", "-c", 'echo $$ > "$0"; echo last words >&2; exec acp-server', file];
  return { command, pid: async () => Number(await readFile(file, "utf8")) };
}

test("leaving the block in the middle of a turn settles its permit and ends the server", async (t) => {
  const rig = await setUp(t, begin("So far"));
  const server = watched(rig.root);
  let settled = 0;
  const client = await rig.connect({ command: server.command, budget: { record: () => settled++ } });
  const session = await client.createSession(rig.work);
  {
    await using _ = client;
    await readUntil("Token", await session.start("go"));
  }
  assert.equal(settled, 1);
  const pid = await server.pid();
  assert.throws(() => process.kill(pid, 0), { code: "ESRCH" });
  await assert.rejects(session.tools(), ClientClosed);
});

test("a death reaches all who wait, with the server's last words", async (t) => {
  const rig = await setUp(t, begin("So far"));
  const server = watched(rig.root);
  const client = await rig.connect({ command: server.command });
  const [session, all] = [await client.createSession(rig.work), client.watch()];
  const turn = await session.start("go");
  await readUntil("Token", turn);
  process.kill(await server.pid(), "SIGKILL");
  for (const wait of [
    () => Array.fromAsync(turn),
    () => turn.result(),
    () => Array.fromAsync(all),
    () => session.tools(),
  ]) {
    await assert.rejects(wait, { name: "ServerDied", message: /SIGKILL/, stderr: "last words" });
  }
});

test("a server that is missing, fails or is another program says so", async () => {
  await assert.rejects(Client.open({ env: { PATH: "/nowhere" } }), /acp-server was not found. Install it with/);
  await assert.rejects(Client.open({ command: ["acp-server", "--bogus"] }), { exitCode: 2, stderr: /--bogus/ });
  await assert.rejects(Client.open({ command: ["sh", "-c", "echo hello; cat > /dev/null"] }), /not JSON-RPC: "hello"/);
});

test("keys from code reach the model, and neither they nor our environment reach commands", async (t) => {
  const rig = await setUp(t);
  process.env.HOST_ONLY = "private";
  const session = await (await rig.connect()).createSession(rig.work, { mode: "full" });
  await session.run("go");
  assert.equal(rig.requests[0]?.authorization, `Bearer ${KEY}`);
  const { output } = await session.callTool("shell", { command: "env" });
  assert.match(output, /PATH=/);
  assert.doesNotMatch(output, /HOST_ONLY|ACP_SERVER_API_KEYS|ACP_SERVER_SETTINGS/);
});

test("a message that is too long is refused, and the connection goes on", async (t) => {
  const rig = await setUp(t);
  const session = await (await rig.connect()).createSession(rig.work);
  await assert.rejects(session.run("x".repeat(2 ** 26)), /longer than 64 MiB/);
  assert.equal((await session.run("go")).output, "all done");
});
