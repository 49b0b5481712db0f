import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { z } from "zod";
import { Client, image, type protocol, tool } from "../src/index.ts";
import { call, PNG, setUp, textOf } from "./support.ts";

const price = tool({
  name: "price",
  description: "The price of a part.",
  input: z.object({ part: z.enum(["bolt", "nut"]).describe("Its name in the catalogue") }),
  run({ part }) {
    if (part === "nut") throw new RangeError("sold out");
    return { euros: 0.2 };
  },
});

test("the model sees a tool's schema, and gets its result as JSON", async (t) => {
  const rig = await setUp(t, call("price", { part: "bolt" }));
  await (await (await rig.connect()).createSession(rig.work, { tools: [price] })).run("go");
  assert.ok(rig.lastRequest().includes("Its name in the catalogue"));
  assert.ok(rig.lastRequest().includes(JSON.stringify('{"euros":0.2}')));
});

test("what a tool throws, and arguments that its schema refuses, are failed results", async (t) => {
  const rig = await setUp(t);
  const input = z.object({ name: z.string().refine((name) => name !== "root", "reserved") });
  const greet = tool({ name: "greet", description: "", input, run: () => assert.fail("it ran") });
  const session = await (await rig.connect()).createSession(rig.work, { tools: [price, greet] });
  assert.partialDeepStrictEqual(await session.callTool("price", { part: "nut" }), { success: false });
  assert.match((await session.callTool("price", { part: "nut" })).output, /RangeError: sold out/);
  assert.match((await session.callTool("greet", { name: "root" })).output, /invalid arguments: name: reserved/);
});

test("a tool's image reaches the model", async (t) => {
  const rig = await setUp(t, call("plot"));
  const plot = tool({ name: "plot", description: "", run: () => ["Sales", image(PNG, "image/png")] });
  await (await (await rig.connect()).createSession(rig.work, { tools: [plot] })).run("go");
  assert.match(rig.lastRequest(), /Sales.*data:image\/png;base64,iVBOR/);
});

test("cancelling a turn aborts its tool's signal", async (t) => {
  const rig = await setUp(t, call("slow"));
  const started = Promise.withResolvers<AbortSignal>();
  const run = (_: unknown, { signal }: { signal: AbortSignal }) => {
    started.resolve(signal);
    return once(signal, "abort");
  };
  const session = await (await rig.connect()).createSession(rig.work);
  await session.addTools([tool({ name: "slow", description: "", run })]);
  const turn = await session.start("go");
  const signal = await started.promise;
  await turn.cancel();
  assert.equal((await turn.result()).stopReason, "cancelled");
  assert.ok(signal.aborted);
});

test("resuming an open session replaces its tools", async (t) => {
  const rig = await setUp(t);
  const client = await rig.connect();
  const { id } = await client.createSession(rig.work, { tools: [price] });
  const session = await client.resumeSession(id, {
    tools: [tool({ name: "price", description: "", run: () => "free" })],
  });
  assert.equal((await session.callTool("price")).output, "free");
  await session.removeTools(["price"]);
  assert.ok(!(await session.tools()).some(({ name }) => name === "price"));
});

test("a session whose tools are refused is not left behind", async (t) => {
  const rig = await setUp(t);
  const client = await rig.connect();
  await assert.rejects(client.createSession(rig.work, { tools: [price, price] }), { reason: "tool_name_clash" });
  assert.deepEqual(await client.sessions(), []);
});

test("only `true` or an approving answer lets a call run", async (t) => {
  const rig = await setUp(t);
  const answers = [() => true, () => ({ approved: true }), () => false, () => "no" as never, () => assert.fail()];
  const client = await rig.connect({ approval: () => answers.shift()?.() ?? false });
  const session = await client.createSession(rig.work);
  const ran = [];
  while (answers.length) ran.push((await session.callTool("shell", { command: "touch a" })).success);
  assert.deepEqual(ran, [true, true, false, false, false]);
});

test("a deferred approval is answered once, after a restart", async (t) => {
  const rig = await setUp(t, call("refund", { euros: 500 }));
  const paid: number[] = [];
  const input = z.object({ euros: z.number() });
  const refund = tool({
    name: "refund",
    description: "",
    input,
    needsApproval: true,
    run: (it) => paid.push(it.euros),
  });
  const first = await rig.connect({ approval: () => ({ defer: true }) });
  const result = await (await first.createSession(rig.work, { tools: [refund] })).run("go");
  assert.equal(result.stopReason, "awaiting_approval");
  await first.close();

  const client = await rig.connect();
  const { rootSessionId, approvalId } = (await client.approvals())[0] ?? assert.fail();
  const session = await client.resumeSession(rootSessionId, { tools: [refund] });
  const turn = await session.answerApproval(approvalId, true, { arguments: { euros: 50 } });
  assert.equal(textOf(await Array.fromAsync(turn)), "all done");
  await assert.rejects(session.answerApproval(approvalId, true), { reason: "unknown_approval" });
  assert.deepEqual(paid, [50]);
});

test("a capability needs only the methods that it cares about", async (t) => {
  const rig = await setUp(t, call("glob", { pattern: "*" }));
  const used: protocol.Usage[] = [];
  const client = await rig.connect({
    security: { authorizeTool: ({ tool }) => ({ decision: "deny", reason: `no ${tool} here` }) },
    budget: { record: ({ usage }) => [used.push(usage)] }, // what it returns is dropped
  });
  await (await client.createSession(rig.work)).run("go");
  assert.match(rig.lastRequest(), /no glob here/);
  assert.equal(used.length, 2);
});

test("a wrong capability or option is refused before anything starts", async () => {
  const open = (options: object) => Client.open({ command: ["/nowhere"], ...options });
  await assert.rejects(open({ securty: {} }), /there is no option securty/);
  await assert.rejects(open({ security: { authorize_tool() {} } }), /security must be an object with authorizeTool/);
  await assert.rejects(open({ model: { complete() {} } }), /model needs a method resolve/);
  await assert.rejects(open({ approval: true }), /approval must be a function/);
});

test("the host can serve and stream the model", async (t) => {
  const rig = await setUp(t);
  const client = await rig.connect({
    model: {
      resolve: () => ({ model: "host/parrot" }),
      complete(_, { delta }) {
        delta({ text: "Squawk" });
        return { message: { role: "assistant", content: [{ type: "text", text: "Squawk" }] } };
      },
    },
  });
  const turn = await (await client.createSession(rig.work)).start("go");
  assert.deepEqual([textOf(await Array.fromAsync(turn)), (await turn.result()).output], ["Squawk", "Squawk"]);
  assert.equal(rig.requests.length, 0);
});
