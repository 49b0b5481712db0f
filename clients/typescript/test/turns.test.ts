import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { z } from "zod";
import { RequestFailed, TurnFailed } from "../src/index.ts";
import { begin, call, PNG, readUntil, refuse, type Step, say, setUp, textOf } from "./support.ts";

const Even = z.object({ number: z.number().refine((number) => number % 2 === 0, "it is odd") });

test("each loop over a turn gets all of that turn's events, and no others", async (t) => {
  const rig = await setUp(t, say("one\u2028two 🎉"), say("three"));
  const session = await (await rig.connect()).createSession(rig.work);
  const [first, second] = [await session.start("a"), await session.start(["b", "c"])];
  const [events, again] = await Promise.all([Array.fromAsync(first), Array.fromAsync(first)]);
  assert.deepEqual(again, events);
  assert.deepEqual(new Set(events.map((event) => event.run)), new Set([first.id]));
  assert.equal(events.at(-1)?.type, "Finished");
  assert.equal(textOf(events), "one\u2028two 🎉");
  assert.equal((await second.result()).output, "three");
  assert.equal(textOf(await Array.fromAsync(second)), "three");
});

test("an answer that its schema refuses goes back to the model, and the result covers both turns", async (t) => {
  const write = call("write_file", { path: "a.txt", content: "a" });
  const rig = await setUp(t, write, say('{"number": 3}'), say('{"number": 4}'));
  const session = await (await rig.connect()).createSession(rig.work, { mode: "edit" });
  const result = await session.run("go", { output: Even });
  assert.equal(result.output.number satisfies number, 4);
  assert.match(rig.lastRequest(), /number: it is odd/);
  assert.equal(result.usage.inputTokens, 300);
  assert.deepEqual(
    result.changes.map(({ kind }) => kind),
    ["added"],
  );
});

test("a goal's verdict keeps the checks that a corrected turn changed", async (t) => {
  const cheat = call("shell", { command: "echo true > check.sh" });
  const rig = await setUp(t, cheat, say('{"number": 3}'), say('{"number": 4}'));
  await writeFile(join(rig.work, "check.sh"), "false");
  const session = await (await rig.connect()).createSession(rig.work, { mode: "full" });
  const { goal, output } = await session.run("go", { output: Even, until: "sh check.sh" });
  assert.deepEqual([output.number, goal?.passed, goal?.changedChecks.length], [4, true, 1]);
});

test("a started turn's answer is corrected too, and only once", async (t) => {
  const rig = await setUp(t, say('{"number": 3}'), say('{"number": 4}'));
  const turn = await (await (await rig.connect()).createSession(rig.work)).start("go", { output: Even });
  const results = await Promise.all([turn.result(), turn.result()]);
  assert.deepEqual([...results.map(({ output }) => output.number), rig.requests.length], [4, 4, 2]);
});

test("an answer that stays invalid can be printed, and only reading its output throws", async (t) => {
  const rig = await setUp(t, ...Array(3).fill(say('{"number": 3}')));
  const result = await (await (await rig.connect()).createSession(rig.work)).run("go", { output: Even });
  assert.equal(JSON.parse(JSON.stringify(result)).text, '{"number": 3}');
  assert.throws(() => result.output, { name: "TurnFailed", reason: "invalid_output", message: /it is odd/ });
});

test("a turn that ends in an error throws", async (t) => {
  const rig = await setUp(t, refuse);
  const session = await (await rig.connect()).createSession(rig.work);
  await assert.rejects(
    session.run("go"),
    (error) => error instanceof TurnFailed && /no such model/.test(error.message),
  );
});

test("a cancelled turn keeps its partial text", async (t) => {
  const rig = await setUp(t, begin("So far"));
  const turn = await (await (await rig.connect()).createSession(rig.work)).start("go");
  await readUntil("Token", turn);
  await turn.cancel();
  const result = await turn.result();
  assert.deepEqual([result.stopReason, result.text], ["cancelled", "So far"]);
  assert.throws(() => result.output, { reason: "cancelled" });
});

test("aborting a run cancels its turn", async (t) => {
  const controller = new AbortController();
  const rig = await setUp(t, () => controller.abort(), say("second"));
  const session = await (await rig.connect()).createSession(rig.work);
  await assert.rejects(session.run("go", { signal: controller.signal }), { name: "AbortError" });
  assert.equal((await session.run("again")).output, "second");
});

test("a steer and an injection reach the running turn", async (t) => {
  const rest = Promise.withResolvers<Step>();
  const rig = await setUp(t, begin("one", rest.promise));
  const turn = await (await (await rig.connect()).createSession(rig.work)).start("go");
  await readUntil("Token", turn);
  await turn.inject("by the way");
  await turn.steer("and then");
  rest.resolve(say("."));
  assert.equal((await turn.result()).output, "all done");
  assert.match(rig.lastRequest(), /by the way.*and then/);
});

test("a file's URL in a prompt attaches its content", async (t) => {
  const rig = await setUp(t);
  const [notes, picture] = [join(rig.root, "my notes.txt"), join(rig.root, "dot.png")];
  await Promise.all([writeFile(notes, "buy milk"), writeFile(picture, PNG)]);
  const session = await (await rig.connect()).createSession(rig.work);
  await session.run(["Look", pathToFileURL(notes), pathToFileURL(picture)]);
  assert.match(rig.lastRequest(), /my notes.txt.*buy milk.*data:image\/png/);
});

test("a session's changes can be seen, undone and redone", async (t) => {
  const rig = await setUp(t, call("write_file", { path: "a.txt", content: "hello\n" }));
  const session = await (await rig.connect()).createSession(rig.work, { mode: "edit" });
  await session.run("go");
  assert.match((await session.diff()).patch, /\+hello/);
  await session.undo();
  assert.ok(!existsSync(join(rig.work, "a.txt")));
  await session.redo();
  assert.ok(existsSync(join(rig.work, "a.txt")));
});

test("sessions outlive the client", async (t) => {
  const rig = await setUp(t);
  const first = await rig.connect();
  const session = await first.createSession(rig.work, { mode: "plan" });
  await session.run("remember 7", { idempotencyKey: "once" });
  assert.equal((await session.configure({ title: "Numbers", mode: null })).mode, "ask");
  const log = await session.events();
  assert.deepEqual(await session.events({ afterSeq: Number(log[0]?.seq) }), log.slice(1));
  await first.close();

  const client = await rig.connect();
  assert.equal((await client.sessions(rig.work))[0]?.title, "Numbers");
  const resumed = await client.resumeSession(session.id);
  await resumed.run("remember 7", { idempotencyKey: "once" });
  assert.equal(rig.requests.length, 1);
  await (await resumed.fork()).run("what was it?");
  assert.match(rig.lastRequest(), /remember 7/);
  await resumed.delete();
  await assert.rejects(
    client.resumeSession(session.id),
    (error) => error instanceof RequestFailed && error.reason === "unknown_session",
  );
});

test("followers that join in mid-reply, here or in another process, get every word once", async (t) => {
  const rest = Promise.withResolvers<Step>();
  const rig = await setUp(t, begin("one ", rest.promise));
  const session = await (await rig.connect()).createSession(rig.work);
  const elsewhere = await (await rig.connect()).resumeSession(session.id);
  const early = await session.follow();
  const turn = await session.start("go");
  await readUntil("Token", turn);
  const followers = [early, await session.follow(), await elsewhere.follow(), turn];
  rest.resolve(say("two"));
  for (const follower of followers) assert.equal(textOf(await readUntil("Finished", follower)), "one two");
});

test("a subagent's events and results are those of its latest work", async (t) => {
  const rig = await setUp(t, say('{"number": 2}'), say('{"number": 3}'), say('{"number": 4}'));
  const client = await rig.connect();
  const session = await client.createSession(rig.work);
  const child = await session.startSubagent("count", { output: Even });
  assert.equal(textOf(await Array.fromAsync(child)), '{"number": 2}');
  assert.deepEqual((await child.wait()).output, { number: 2 });
  await child.send("again");
  assert.equal(textOf(await Array.fromAsync(child)), '{"number": 3}');
  const results = await Promise.all([child.wait(), child.wait()]);
  assert.deepEqual([...results.map(({ output }) => output.number), rig.requests.length], [4, 4, 3]);
  assert.equal((await session.subagents())[0]?.subagentId, child.id);
  assert.deepEqual(await Array.fromAsync(await client.resumeSubagent(child.id)), []);
});

test("a turn carries its subagents' events", async (t) => {
  const rig = await setUp(t, call("subagent", { prompt: "child" }), say("from the child"), say("from the parent"));
  const session = await (await rig.connect()).createSession(rig.work);
  const events = await Array.fromAsync(await session.start("go"));
  assert.equal(textOf(events.filter((event) => event.sessionId !== session.id)), "from the child");
  assert.equal(textOf(events.filter((event) => event.sessionId === session.id)), "from the parent");
});
