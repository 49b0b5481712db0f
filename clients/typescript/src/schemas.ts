// Schemas of tools' arguments and of typed results, from any library that implements Standard Schema.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";

/** A schema that validates values and converts to JSON Schema, as those of Zod and ArkType do. */
export type Schema<T> = StandardSchemaV1<unknown, T> & StandardJSONSchemaV1<unknown, T>;

export type Validated<T> = { value: T; problem?: undefined } | { problem: string };

/** Returns the JSON Schema of what the model must write. */
export function jsonSchemaOf(schema: Schema<unknown>): Record<string, unknown> {
  if (!schema["~standard"]?.jsonSchema) {
    throw new TypeError("a schema must implement Standard JSON Schema, as Zod's do; z.fromJSONSchema converts others");
  }
  const { $schema: _, ...rest } = schema["~standard"].jsonSchema.input({ target: "draft-2020-12" });
  return rest;
}

export async function validate<T>(schema: Schema<T>, value: unknown): Promise<Validated<T>> {
  const result = await schema["~standard"].validate(value);
  return result.issues ? { problem: result.issues.map(describe).join("; ") } : { value: result.value };
}

function describe({ path = [], message }: StandardSchemaV1.Issue): string {
  const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
  return keys.length ? `${keys.join(".")}: ${message}` : message;
}
