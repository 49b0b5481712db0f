// Run acp-server from a program, with that program's own tools, policy and models.

export type { CallContext, Capabilities, Capability, ModelContext } from "./capabilities.ts";
export { Client, type ClientOptions, type ResumeOptions, type SessionOptions } from "./client.ts";
export { AcpError, ClientClosed, RequestFailed, ServerDied, TurnFailed } from "./errors.ts";
export type { Event, Subscription } from "./events.ts";
export type { Prompt } from "./prompts.ts";
export type * as protocol from "./protocol.ts";
export type { Result } from "./results.ts";
export type { Schema } from "./schemas.ts";
export type { ApprovalOptions, RunOptions, Session, SubagentOptions, TurnOptions } from "./session.ts";
export type { Subagent } from "./subagent.ts";
export { image, type Tool, type ToolContext, type ToolDefinition, tool } from "./tools.ts";
export type { Turn } from "./turn.ts";
