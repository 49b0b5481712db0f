// Functions that the model may call, and that run in this process.

import type { CallHostTool, HostTool, Image, ToolOutcome } from "./protocol.ts";
import { jsonSchemaOf, type Schema, validate } from "./schemas.ts";

/** The call that a tool is serving. `signal` is aborted if the call is cancelled or times out. */
export type ToolContext = CallHostTool & { signal: AbortSignal };

export interface ToolDefinition<Input> extends Omit<HostTool, "inputSchema"> {
  /** The schema of its arguments, which are one object. By default it takes none. */
  input?: Schema<Input>;
  /** Returns a string, an `image()`, a list that holds images, or any value to be sent as JSON. */
  run(input: Input, context: ToolContext): unknown;
}

export interface Tool {
  readonly spec: HostTool;
  call(context: ToolContext): Promise<ToolOutcome>;
}

/** Makes a tool. Wrong arguments, and whatever `run` throws, go to the model as a failed result. */
export function tool<Input = Record<string, never>>(definition: ToolDefinition<Input>): Tool {
  const { input, run: _, ...spec } = definition;
  return {
    spec: { ...spec, inputSchema: input ? jsonSchemaOf(input) : { type: "object", properties: {} } },
    async call(context) {
      try {
        const given = input ? await validate(input, context.arguments) : { value: {} as Input };
        if (given.problem !== undefined) return { success: false, output: `invalid arguments: ${given.problem}` };
        return render(await definition.run(given.value, context));
      } catch (error) {
        return { success: false, output: String(error) };
      }
    },
  };
}

/** Returns an image for a prompt or for a tool's result. */
export function image(bytes: Uint8Array, mimeType: string): Image {
  return { type: "image", data: bytes.toBase64(), mimeType };
}

function render(result: unknown): ToolOutcome {
  const parts: unknown[] = Array.isArray(result) && result.some(isImage) ? result : [result];
  const texts = parts.filter((part) => !isImage(part)).map((it) => (typeof it === "string" ? it : JSON.stringify(it)));
  return { success: true, output: texts.join("\n"), images: parts.filter(isImage) };
}

function isImage(value: unknown): value is Image {
  const { type, data, mimeType } = Object(value);
  return type === "image" && typeof data === "string" && typeof mimeType === "string";
}

/** The tools of each session, by name. */
export class ToolTable {
  readonly #sessions = new Map<string, Map<string, Tool>>();

  of(sessionId: string): Map<string, Tool> {
    return this.#sessions.getOrInsertComputed(sessionId, () => new Map());
  }

  forget(sessionId: string): void {
    this.#sessions.delete(sessionId);
  }

  async call(call: CallHostTool, signal: AbortSignal): Promise<ToolOutcome> {
    const found = this.#sessions.get(call.owner)?.get(call.name);
    return found?.call({ ...call, signal }) ?? { success: false, output: `the tool ${call.name} has been withdrawn` };
  }
}
