// What the client throws.

import type { ErrorReason } from "./protocol.ts";
import type { Result } from "./results.ts";

/** The base class of the errors that concern the server. */
export class AcpError extends Error {
  override name = this.constructor.name;
}

/** A call was made after the client was closed, or was still waiting then. */
export class ClientClosed extends AcpError {
  constructor() {
    super("the client is closed");
  }
}

/** The server could not be started or reached, or has gone. `stderr` holds the end of its error output. */
export class ServerDied extends AcpError {
  readonly exitCode: number | null;
  readonly stderr: string;

  constructor(problem: string, exitCode: number | null = null, stderr = "") {
    super(stderr ? `${problem}. Its stderr ends:\n${stderr}` : problem);
    this.exitCode = exitCode;
    this.stderr = stderr;
  }
}

/** The server refused a request. */
export class RequestFailed extends AcpError {
  readonly code: number;
  readonly reason: ErrorReason | undefined;

  constructor(message: string, code: number, reason?: ErrorReason) {
    super(message);
    this.code = code;
    this.reason = reason;
  }
}

/** A turn or a subagent has no answer. `result` holds its partial text and its usage. */
export class TurnFailed extends AcpError {
  readonly reason: string;
  readonly result: Result<unknown>;

  constructor(reason: string, message: string, result: Result<unknown>) {
    super(message);
    this.reason = reason;
    this.result = result;
  }
}
