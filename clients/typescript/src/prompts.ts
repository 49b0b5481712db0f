// What a caller may pass for a prompt.

import { readFile } from "node:fs/promises";
import type { AddInput, ContentBlock } from "./protocol.ts";

/** Text, or a list of texts, content blocks and `file:` URLs. A file may hold text, an image or a PDF. */
export type Prompt = string | readonly (string | URL | ContentBlock)[];

export async function toInput(prompt: Prompt): Promise<AddInput["input"]> {
  return typeof prompt === "string" ? prompt : Promise.all(prompt.map(toBlock));
}

async function toBlock(part: string | URL | ContentBlock): Promise<ContentBlock> {
  if (typeof part === "string") return { type: "text", text: part };
  if (!(part instanceof URL)) return part;
  return { type: "resource", resource: { uri: part.href, blob: await readFile(part, "base64") } };
}
