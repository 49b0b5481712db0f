// The result of a turn or a subagent, with its answer as the type that was asked for.

import { TurnFailed } from "./errors.ts";
import type { ChangedFile, TurnResult, Usage } from "./protocol.ts";
import { jsonSchemaOf, type Schema, type Validated, validate } from "./schemas.ts";

export interface Result<T = string> extends TurnResult {
  /** The answer. Reading it throws `TurnFailed` if the work stopped before it had a valid one. */
  readonly output: T;
}

export interface OutputOption<T> {
  /** The schema of the answer. By default the answer is plain text. */
  output?: Schema<T>;
}

type Ask = (correction: string, maxCostUsd?: number | null) => Promise<TurnResult>;

const MAX_CORRECTIONS = 2;
const QUOTED_CHARACTERS = 200;

/** The type of an answer: plain text, or what a schema validates. */
export class Output<T> {
  readonly jsonSchema: Record<string, unknown> | undefined;
  readonly #schema: Schema<T> | undefined;

  constructor(schema: Schema<T> | undefined) {
    this.#schema = schema;
    this.jsonSchema = schema && jsonSchemaOf(schema);
  }

  /**
   * Returns the result of work that has ended, or throws `TurnFailed` if that is an error.
   * A schema can be stricter than the JSON Schema that the server checked. `ask` sends its objection to the model,
   * unless the work has already cost `maxCostUsd`.
   */
  async result(first: TurnResult, ask?: Ask, maxCostUsd?: number | null): Promise<Result<T>> {
    let ended = first;
    let answer = await this.#read(ended);
    for (let tries = 0; ask && tries < MAX_CORRECTIONS; tries++) {
      if (ended.stopReason !== "completed" || answer.problem === undefined) break;
      const costLeft = maxCostUsd && maxCostUsd - (ended.costUsd ?? 0);
      if ((costLeft ?? 1) <= 0) break;
      const quoted = ended.text.slice(0, QUOTED_CHARACTERS).toWellFormed(); // other turns may have followed it
      const problem = `Your answer that starts ${quoted} is not valid: ${answer.problem}`;
      const correction = `${problem}\nAnswer again, with nothing but the JSON.`;
      ended = combined(ended, await ask(correction, costLeft));
      answer = await this.#read(ended);
    }

    const reason = ended.error?.reason ?? (ended.stopReason === "completed" ? "invalid_output" : ended.stopReason);
    const get = () => {
      if (answer.problem === undefined) return answer.value;
      throw new TurnFailed(reason, ended.error?.message ?? `there is no valid answer: ${answer.problem}`, result);
    };
    // It is not enumerable when it throws, so that the rest can still be printed and copied.
    const result = Object.defineProperty({ ...ended }, "output", { get, enumerable: !answer.problem }) as Result<T>;
    if (ended.stopReason === "error") get();
    return result;
  }

  async #read({ stopReason, text, structured }: TurnResult): Promise<Validated<T>> {
    if (stopReason !== "completed") return { problem: `the turn stopped as ${stopReason}` };
    if (!this.#schema) return { value: text as T };
    try {
      // `structured` is absent if it is null, or if the turn was started without a schema.
      return await validate(this.#schema, structured ?? JSON.parse(text.trim().replace(/^```\w*\s(.*)```$/s, "$1")));
    } catch (error) {
      return { problem: String(error) };
    }
  }
}

/** Returns the later of two results, with what both have spent and changed. */
function combined(first: TurnResult, second: TurnResult): TurnResult {
  const usage = { ...second.usage };
  for (const key of Object.keys(usage) as (keyof Usage)[]) usage[key] += first.usage[key];
  return {
    ...second,
    usage,
    changes: combinedChanges(first.changes, second.changes),
    costUsd: first.costUsd == null ? second.costUsd : first.costUsd + (second.costUsd ?? 0),
    costEstimated: first.costEstimated || second.costEstimated,
    denied: [...first.denied, ...second.denied],
    notices: [...first.notices, ...second.notices],
    goal: second.goal && {
      ...second.goal,
      changedChecks: combinedChanges(first.goal?.changedChecks ?? [], second.goal.changedChecks),
    },
  };
}

function combinedChanges(first: ChangedFile[], second: ChangedFile[]): ChangedFile[] {
  const kinds = new Map(first.map(({ path, kind }) => [path, kind]));
  for (const { path, kind } of second) {
    const earlier = kinds.get(path);
    if (earlier === "added" && kind === "deleted") kinds.delete(path);
    else if (earlier === "deleted") kinds.set(path, "modified");
    else if (earlier !== "added") kinds.set(path, kind);
  }
  return Array.from(kinds, ([path, kind]) => ({ path, kind }));
}
