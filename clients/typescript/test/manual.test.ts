// The manual's programs, as a user has them: against the packed and installed package.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { begin, call, type Step, say, setUp } from "./support.ts";

const run = promisify(execFile);
const PACKAGE = join(import.meta.dirname, "..");
const hangUp: Step = (response) => void response.end();
const SCRIPTS: [Step[], RegExp][] = [
  [[], /^all done\n$/],
  [[call("glob", { pattern: "*" }), begin("Lost", Promise.resolve(hangUp))], /^\[glob\]\nall done\n/],
  [[call("price", { part: "bolt" }), say('{"total": 10}')], /^10\n$/],
  [[call("shell", { command: "touch a" })], /^awaiting_approval\ntouch a\nall done\n$/],
  [[say('["f"]'), say('["f"]')], /^\[ 'f' \]\n\[ 'f' \]\n$/],
];

test("the manual's programs pass tsc --strict and run", async (t) => {
  const rig = await setUp(t);
  const manual = await readFile(join(PACKAGE, "../../docs/typescript.md"), "utf8");
  const programs = Array.from(manual.matchAll(/```ts\n(.*?)```/gs), ([, program]) => program ?? "");
  assert.equal(programs.length, SCRIPTS.length);

  const { stdout: tarball } = await run("npm", ["pack", "--silent", "--pack-destination", rig.root], { cwd: PACKAGE });
  const cwd = rig.work;
  await writeFile(join(cwd, "package.json"), '{"type": "module"}');
  const packages = [join(rig.root, tarball.trim()), "zod", "@types/node"];
  await run("npm", ["install", "--prefer-offline", "--no-audit", ...packages], { cwd });
  await Promise.all(programs.map((program, index) => writeFile(join(cwd, `${index}.ts`), program)));
  const options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "esnext", "--types", "node"];
  const files = programs.map((_, index) => `${index}.ts`);
  await run(join(PACKAGE, "node_modules/.bin/tsc"), [...options, ...files], { cwd });

  const { home, settings } = rig.launch;
  const env = { PATH: process.env.PATH, ACP_SERVER_HOME: home, ACP_SERVER_SETTINGS: JSON.stringify(settings) };
  for (const [index, [steps, expected]] of SCRIPTS.entries()) {
    rig.steps.push(...steps);
    assert.match((await run(process.execPath, [`${index}.ts`], { cwd, env })).stdout, expected);
  }
});
