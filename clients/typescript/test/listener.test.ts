import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, tool } from "../src/index.ts";
import { begin, call, readUntil, type Step, say, setUp, textOf } from "./support.ts";

const token = "token-for-the-default-tenant";

test("a turn outlives its client, and the next client follows it", async (t) => {
  const rest = Promise.withResolvers<Step>();
  const rig = await setUp(t, call("ping"), begin("one ", rest.promise));
  const { url } = await rig.listen(token);
  const first = await Client.open({ url, token });
  const ping = tool({ name: "ping", description: "", run: () => "pong" });
  const turn = await (await first.createSession(rig.work, { tools: [ping] })).start("go");
  await readUntil("Token", turn);
  await first.close();
  assert.match(rig.lastRequest(), /pong/);

  await using second = await Client.open({ url, token });
  const session = await second.resumeSession(turn.sessionId);
  const events = await session.follow();
  rest.resolve(say("two"));
  assert.equal(textOf(await readUntil("Finished", events)), "one two");
  assert.equal((await session.turn(turn.id).result()).output, "one two");
});

test("a listener that refuses, goes away or is not there says so", async (t) => {
  const rig = await setUp(t);
  const { url, stop } = await rig.listen(token);
  await assert.rejects(Client.open({ url, token: "wrong" }), { name: "ServerDied", message: /HTTP 401.*valid token/ });
  await assert.rejects(Client.open({ url, token, home: rig.root }), /home is for starting a server/);
  await using client = await Client.open({ url, token });
  const waiting = assert.rejects(Array.fromAsync(client.watch()), /closed the connection/);
  await stop();
  await waiting;
  await assert.rejects(Client.open({ url, token }), /cannot be reached.*ECONNREFUSED/);
});
