// Writes src/protocol.ts from `acp-server schema`. With --check, fails if that file is stale instead.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { compile, type JSONSchema } from "json-schema-to-typescript";

interface Method {
  name: string;
  summary: string;
  "x-sender": "client" | "server";
  "x-params": JSONSchema;
  "x-capability"?: string;
  result?: { schema: JSONSchema };
}

interface Document {
  info: { version: string };
  methods: Method[];
  components: { schemas: Record<string, JSONSchema> };
}

const TARGET = new URL("../src/protocol.ts", import.meta.url);

function object(properties: Record<string, JSONSchema>, description?: string): JSONSchema {
  return { type: "object", description, properties, required: Object.keys(properties) };
}

/** Returns the schema of a table from each method's name to its params and result. */
function table(methods: Method[], description: string): JSONSchema {
  const entries = methods.map(({ name, summary, result, "x-params": params }) => [
    name,
    object(result ? { params, result: result.schema } : { params }, summary),
  ]);
  return object(Object.fromEntries(entries), description);
}

async function generate({ info, methods, components }: Document): Promise<string> {
  const requests = methods.filter((method) => method.result);
  const sentBy = (sender: string) => requests.filter((method) => method["x-sender"] === sender);
  const notifications = methods.filter((method) => !method.result);
  const definitions = {
    ...components.schemas,
    Requests: table(sentBy("client"), "What a client may ask of the server."),
    HostRequests: table(sentBy("server"), "What the server may ask of a client."),
    Notifications: table(notifications, "The messages that get no answer."),
  };
  // A default of null says nothing, and would become a comment on each optional field.
  const json = JSON.stringify({ definitions }, (key, value) =>
    key === "default" && value === null ? undefined : value,
  );
  const schema = JSON.parse(json.replaceAll("#/components/schemas/", "#/definitions/"));
  const types = await compile({ ...schema, $ref: "#/definitions/Requests" }, "Requests", {
    bannerComment: "// Generated from `acp-server schema` by `make typescript-types`. Do not edit.",
    additionalProperties: false,
    unreachableDefinitions: true,
    style: { printWidth: 120, bracketSpacing: true },
  });

  const capabilities: Record<string, string[]> = {};
  for (const { name, "x-capability": capability } of sentBy("server")) {
    if (capability) capabilities[capability] = [...(capabilities[capability] ?? []), name.replace(/.*\//, "")];
  }
  const rows = Object.entries(capabilities).map(([name, names]) => `  ${name}: ["${names.join('", "')}"],\n`);
  return `${types}
export const SDK_VERSION = ${info.version};

/** The methods of each capability. */
export const CAPABILITIES = {
${rows.join("")}} as const;
`;
}

const source = await generate(JSON.parse(execFileSync("acp-server", ["schema"], { encoding: "utf8" })));
if (!process.argv.includes("--check")) {
  writeFileSync(TARGET, source);
} else if (readFileSync(TARGET, "utf8") !== source) {
  console.error("src/protocol.ts is stale: run `make typescript-types`, and commit the result.");
  process.exitCode = 1;
}
