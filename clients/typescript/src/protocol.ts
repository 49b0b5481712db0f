// Generated from `acp-server schema` by `make typescript-types`. Do not edit.

/**
 * How much the agent may do without asking.
 */
export type Mode = "ask" | "auto" | "edit" | "full" | "plan";
/**
 * How much the model reasons.
 */
export type Effort = "high" | "low" | "max" | "medium" | "xhigh";
/**
 * A piece of a prompt.
 */
export type ContentBlock = Text | Image | ResourceLink | EmbeddedResource;
/**
 * Why a turn ended.
 */
export type StopReason =
  | "awaiting_approval"
  | "budget"
  | "cancelled"
  | "completed"
  | "error"
  | "goal_unmet"
  | "max_steps"
  | "max_tokens"
  | "refusal";
/**
 * A piece of the model's reply.
 */
export type Part = Text | Reasoning | ToolUse;
/**
 * A message of the conversation.
 */
export type Message = UserMessage | AssistantMessage | ToolMessage;
/**
 * A piece of what the model reads.
 */
export type Content = Text | Image;
/**
 * A stable word for why a request or a turn failed. `x-codes` has each one's error code.
 */
export type ErrorReason =
  | "blocked"
  | "budget"
  | "cancelled"
  | "child_crashed"
  | "child_failed"
  | "child_lost"
  | "child_needs_login"
  | "child_not_started"
  | "child_timeout"
  | "compaction_failed"
  | "context_overflow"
  | "copy_differs"
  | "delegation_denied"
  | "demo_failed"
  | "denied"
  | "depth_limit"
  | "duplicate"
  | "empty_reply"
  | "goal_unmet"
  | "halted"
  | "handed_over"
  | "hooks_missing"
  | "host_failed"
  | "host_timeout"
  | "inbox_full"
  | "internal"
  | "interrupted"
  | "invalid_file"
  | "invalid_goal"
  | "invalid_input"
  | "invalid_output"
  | "invalid_params"
  | "invalid_rule"
  | "invalid_schema"
  | "invalid_settings"
  | "invalid_tool_name"
  | "login_failed"
  | "mcp_failed"
  | "merge_conflict"
  | "missing_extra"
  | "model_auth"
  | "model_rejected"
  | "model_unavailable"
  | "no_checkpoint"
  | "no_model"
  | "no_progress"
  | "nobody_to_ask"
  | "not_trusted"
  | "nothing_to_redo"
  | "nothing_to_undo"
  | "parent_gone"
  | "request_too_large"
  | "session_busy"
  | "session_exists"
  | "shutdown"
  | "store_failed"
  | "store_not_shared"
  | "store_too_new"
  | "temporal_refused"
  | "temporal_unreachable"
  | "tenant_fixed"
  | "tool_failed"
  | "tool_name_clash"
  | "total_limit"
  | "trust_failed"
  | "undo_conflict"
  | "unknown_agent"
  | "unknown_approval"
  | "unknown_capability"
  | "unknown_model"
  | "unknown_provider"
  | "unknown_rule"
  | "unknown_session"
  | "unknown_tool"
  | "unknown_turn"
  | "unsupported_capability"
  | "worker_mismatch"
  | "workflow_ended"
  | "workspace_missing";
/**
 * What a session is doing. Ignore the types that you do not know.
 */
export type ProgressEvent =
  | Started
  | Input
  | Token
  | Thought
  | Voided
  | ModelCalled
  | ToolCall
  | ToolCallRunning
  | ToolOutput
  | ToolCallFinished
  | JobStarted
  | JobOutput
  | JobFinished
  | SubagentStarted
  | SubagentFinished
  | Compaction
  | PlanUpdated
  | ContextUsed
  | Configured
  | CommandsChanged
  | Titled
  | Notice
  | Error
  | Finished;

/**
 * What a client may ask of the server.
 */
export interface Requests {
  /**
   * Agree on a version, and name what the client answers.
   */
  initialize: {
    params: Initialize;
    result: Initialized;
  };
  /**
   * End all work. The server exits after it has answered.
   */
  shutdown: {
    params: Done;
    result: Done;
  };
  /**
   * Create a session, and open it.
   */
  "session/create": {
    params: CreateSession;
    result: AboutSession;
  };
  /**
   * Open a stored session.
   */
  "session/resume": {
    params: ResumeSession;
    result: SessionState;
  };
  /**
   * Change a session's options.
   */
  "session/configure": {
    params: ConfigureSession;
    result: SessionState;
  };
  /**
   * Cancel a session's work and free what it holds.
   */
  "session/close": {
    params: AboutSession;
    result: Done;
  };
  /**
   * Erase a session and its subagents.
   */
  "session/delete": {
    params: AboutSession;
    result: Done;
  };
  /**
   * Open a new session with this one's history.
   */
  "session/fork": {
    params: ForkSession;
    result: AboutSession;
  };
  /**
   * List the approvals that were deferred.
   */
  "approval/list": {
    params: ListApprovals;
    result: ApprovalList;
  };
  /**
   * Answer a deferred approval, and go on with the work from its call.
   */
  "approval/answer": {
    params: AnswerApproval;
    result: TurnStarted;
  };
  /**
   * Get a session's progress from a cursor, and then live from any process.
   */
  "session/follow": {
    params: FollowSession;
    result: Done;
  };
  /**
   * Stop following a session.
   */
  "session/unfollow": {
    params: AboutFollow;
    result: Done;
  };
  /**
   * Replace older history with a summary.
   */
  "session/compact": {
    params: AboutSession;
    result: Compacted;
  };
  /**
   * Go back to before a turn, by default the last.
   */
  "session/undo": {
    params: AboutChanges;
    result: Undone;
  };
  /**
   * Take back the last undo.
   */
  "session/redo": {
    params: AboutSession;
    result: Undone;
  };
  /**
   * What a turn changed, or by default the session.
   */
  "session/diff": {
    params: AboutChanges;
    result: SessionDiff;
  };
  /**
   * A page of sessions, the latest first.
   */
  "session/list": {
    params: ListSessions;
    result: SessionList;
  };
  /**
   * A page of a session's log.
   */
  "session/events": {
    params: ListEvents;
    result: EventList;
  };
  /**
   * Queue a turn. It is stored when this answers.
   */
  "turn/start": {
    params: StartTurn;
    result: TurnStarted;
  };
  /**
   * The result of a turn, once it has one.
   */
  "turn/wait": {
    params: AboutTurn;
    result: TurnResult;
  };
  /**
   * Add input at the next step, keeping or setting a turn going.
   */
  "turn/steer": {
    params: AddInput;
    result: Steered;
  };
  /**
   * Add input at the next step, whenever that comes.
   */
  "turn/inject": {
    params: AddInput;
    result: Done;
  };
  /**
   * Cancel one turn, or all that run or wait.
   */
  "turn/cancel": {
    params: CancelTurns;
    result: Done;
  };
  /**
   * The tools that a session may use.
   */
  "tool/list": {
    params: AboutSession;
    result: ToolList;
  };
  /**
   * Offer tools that the client runs, until it leaves.
   */
  "tool/register": {
    params: RegisterTools;
    result: Done;
  };
  /**
   * Withdraw such tools.
   */
  "tool/unregister": {
    params: UnregisterTools;
    result: Done;
  };
  /**
   * Call a tool as the model would, outside any turn.
   */
  "tool/call": {
    params: CallTool;
    result: ToolOutcome;
  };
  /**
   * Who can run subagents, and what each can do.
   */
  "subagent/providers": {
    params: Done;
    result: ProviderList;
  };
  /**
   * Start a child of a session.
   */
  "subagent/start": {
    params: StartSubagent;
    result: AboutSubagent;
  };
  /**
   * A child's latest result, once it is idle.
   */
  "subagent/wait": {
    params: AboutSubagent;
    result: SubagentResult;
  };
  /**
   * Steer a busy child, or start a turn in an idle one.
   */
  "subagent/send": {
    params: SendToSubagent;
    result: Done;
  };
  /**
   * Open a stored child and its ancestors.
   */
  "subagent/resume": {
    params: AboutSubagent;
    result: SubagentInfo;
  };
  /**
   * Cancel a child and all its descendants.
   */
  "subagent/cancel": {
    params: AboutSubagent;
    result: Done;
  };
  /**
   * A session's children.
   */
  "subagent/list": {
    params: AboutSession;
    result: SubagentList;
  };
}
/**
 * The params of `initialize`.
 */
export interface Initialize {
  sdkVersion: number;
  clientInfo?: Info | null;
  tenant?: string | null;
  /**
   * @default []
   */
  capabilities?: string[];
}
/**
 * A program's name and version.
 */
export interface Info {
  name: string;
  /**
   * @default ""
   */
  version?: string;
}
/**
 * The result of `initialize`.
 */
export interface Initialized {
  sdkVersion: number;
  serverInfo: Info;
}
/**
 * An empty result.
 */
export interface Done {
  [k: string]: never;
}
/**
 * The params of `session/create`.
 */
export interface CreateSession {
  cwd: string;
  model?: string | null;
  mode?: Mode | null;
  effort?: Effort | null;
  agent?: string | null;
  systemPrompt?: string | null;
  toolFilter?: ToolFilter | null;
  maxSteps?: number | null;
  maxDepth?: number | null;
  /**
   * @default []
   */
  mcpServers?: McpServer[];
}
/**
 * Which tools a session may use. A name that ends in `*` matches every name with that prefix.
 */
export interface ToolFilter {
  allow?: string[] | null;
  /**
   * @default []
   */
  deny?: string[];
}
/**
 * A program to start, with `command`, or a service to reach, with `url`.
 */
export interface McpServer {
  name: string;
  type?: string | null;
  command?: string | null;
  /**
   * @default []
   */
  args?: string[];
  /**
   * @default []
   */
  env?: Variable[];
  url?: string | null;
  /**
   * @default []
   */
  headers?: Variable[];
}
/**
 * An environment variable or a header.
 */
export interface Variable {
  name: string;
  value: string;
}
/**
 * The result of `session/create`, the params of `session/close`, the params of `session/delete`, the result of `session/fork`, the params of `session/compact`, the params of `session/redo`, the params of `tool/list`, the params of `subagent/list`.
 */
export interface AboutSession {
  sessionId: string;
}
/**
 * The params of `session/resume`.
 */
export interface ResumeSession {
  sessionId: string;
  /**
   * @default []
   */
  mcpServers?: McpServer[];
  /**
   * The new place of a directory that has moved.
   */
  cwd?: string | null;
}
/**
 * The result of `session/resume`, the result of `session/configure`.
 */
export interface SessionState {
  sessionId: string;
  cwd: string;
  mode: Mode;
  agent: string;
  model: string | null;
  /**
   * Stored and not yet run: they run once one is awaited or another is started.
   */
  queuedTurns: string[];
}
/**
 * Changes to a session. An absent field is unchanged, and null restores the default.
 */
export interface ConfigureSession {
  sessionId: string;
  model?: string | null;
  mode?: Mode | null;
  effort?: Effort | null;
  agent?: string | null;
  systemPrompt?: string | null;
  toolFilter?: ToolFilter | null;
  maxSteps?: number | null;
  maxDepth?: number | null;
  title?: string | null;
  /**
   * The new place of a directory that has moved.
   */
  cwd?: string | null;
}
/**
 * The params of `session/fork`.
 */
export interface ForkSession {
  sessionId: string;
  afterTurn?: string | null;
}
/**
 * The params of `approval/list`.
 */
export interface ListApprovals {
  /**
   * Only those of this session and its subagents.
   */
  sessionId?: string | null;
}
/**
 * The result of `approval/list`.
 */
export interface ApprovalList {
  approvals: RequestApproval[];
}
/**
 * The params of `host/approval/request`.
 */
export interface RequestApproval {
  sessionId: string;
  agent: string;
  call: string;
  tool: string;
  arguments: {
    [k: string]: unknown;
  };
  view: ToolView;
  /**
   * @default []
   */
  diffs?: Diff[];
  reason?: string | null;
  /**
   * @default []
   */
  rules?: string[];
  /**
   * For `approval/answer`, if the answer is deferred.
   */
  approvalId: string;
  /**
   * Differs from `session_id` in a subagent.
   */
  rootSessionId: string;
  turnId?: string | null;
  /**
   * Only for a plan, which is in `reason`: those in which the turn may go on.
   *
   * @default []
   */
  modes?: Mode[];
}
/**
 * How a call looks to the user. The model never sees it.
 */
export interface ToolView {
  title: string;
  kind: "edit" | "execute" | "fetch" | "other" | "read" | "search" | "think";
  /**
   * @default []
   */
  locations?: Location[];
}
/**
 * A place in a file.
 */
export interface Location {
  path: string;
  line?: number | null;
}
/**
 * A change to one file.
 */
export interface Diff {
  path: string;
  /**
   * None for a new file.
   */
  oldText: string | null;
  newText: string;
  /**
   * Of a large file, the texts are only the region that differs; None if that is cut.
   *
   * @default 1
   */
  firstLine?: number | null;
}
/**
 * The params of `approval/answer`.
 */
export interface AnswerApproval {
  approvalId: string;
  approved: boolean;
  reason?: string | null;
  arguments?: {
    [k: string]: unknown;
  } | null;
  /**
   * @default false
   */
  remember?: boolean;
  mode?: Mode | null;
}
/**
 * The result of `approval/answer`, the result of `turn/start`.
 */
export interface TurnStarted {
  turnId: string;
}
/**
 * The params of `session/follow`.
 */
export interface FollowSession {
  sessionId: string;
  /**
   * The client's name for a follower that gets its own copy of each event.
   */
  followId?: string | null;
  /**
   * @default 0
   */
  afterSeq?: number;
}
/**
 * The params of `session/unfollow`.
 */
export interface AboutFollow {
  sessionId: string;
  /**
   * The client's name for a follower that gets its own copy of each event.
   */
  followId?: string | null;
}
/**
 * The result of `session/compact`.
 */
export interface Compacted {
  tokensBefore: number;
  tokensAfter: number;
}
/**
 * The params of `session/undo`, the params of `session/diff`.
 */
export interface AboutChanges {
  sessionId: string;
  turnId?: string | null;
}
/**
 * The result of `session/undo`, the result of `session/redo`.
 */
export interface Undone {
  turnId: string;
  files: string[];
  message: string;
}
/**
 * The result of `session/diff`.
 */
export interface SessionDiff {
  patch: string;
  changes: ChangedFile[];
}
/**
 * A file that some work has changed.
 */
export interface ChangedFile {
  path: string;
  kind: "added" | "deleted" | "modified";
}
/**
 * The params of `session/list`.
 */
export interface ListSessions {
  cwd?: string | null;
  cursor?: string | null;
}
/**
 * The result of `session/list`.
 */
export interface SessionList {
  sessions: SessionInfo[];
  nextCursor?: string | null;
}
/**
 * A stored session.
 */
export interface SessionInfo {
  sessionId: string;
  cwd: string;
  title: string | null;
  updatedAt: string;
}
/**
 * The params of `session/events`.
 */
export interface ListEvents {
  sessionId: string;
  /**
   * @default 0
   */
  afterSeq?: number;
  /**
   * @default 1000
   */
  limit?: number;
}
/**
 * The result of `session/events`.
 */
export interface EventList {
  /**
   * Each with `seq`, `at` (microseconds since 1970) and `type`.
   */
  events: {
    [k: string]: unknown;
  }[];
}
/**
 * The params of `turn/start`.
 */
export interface StartTurn {
  sessionId: string;
  input: string | ContentBlock[];
  outputSchema?: {
    [k: string]: unknown;
  } | null;
  idempotencyKey?: string | null;
  /**
   * @default "queue"
   */
  ifBusy?: "interrupt" | "queue";
  /**
   * Subagents included; the settings' limit holds too.
   */
  maxCostUsd?: number | null;
  until?: string | null;
  /**
   * How many isolated subagents race to pass `until`
   *
   * @default 1
   */
  attempts?: number;
  /**
   * May hold a W3C `traceparent`.
   */
  _meta?: unknown;
}
/**
 * Plain text.
 */
export interface Text {
  type: "text";
  text: string;
}
/**
 * An image.
 */
export interface Image {
  type: "image";
  /**
   * Base64.
   */
  data: string;
  mimeType: string;
}
/**
 * A link to a file, which the model opens if it needs to.
 */
export interface ResourceLink {
  type: "resource_link";
  uri: string;
  name: string;
}
/**
 * An attachment that comes with its content.
 */
export interface EmbeddedResource {
  type: "resource";
  resource: ResourceContents;
}
/**
 * An attachment's content: `text`, or `blob` in base64.
 */
export interface ResourceContents {
  uri: string;
  text?: string | null;
  blob?: string | null;
  mimeType?: string | null;
}
/**
 * The params of `turn/wait`.
 */
export interface AboutTurn {
  sessionId: string;
  turnId: string;
}
/**
 * The result of `turn/wait`.
 */
export interface TurnResult {
  stopReason: StopReason;
  /**
   * Of the last reply that had any.
   */
  text: string;
  /**
   * Its own and that of all that it delegated.
   */
  usage: Usage;
  /**
   * With an output schema, the text as JSON.
   */
  structured?: unknown;
  error?: Fault | null;
  /**
   * With a factory, JSON has it when empty.
   */
  changes: ChangedFile[];
  /**
   * What an isolated subagent has changed only in its copy.
   *
   * @default []
   */
  unmerged?: ChangedFile[];
  /**
   * Like `usage`; free models have none.
   */
  costUsd?: number | null;
  /**
   * @default false
   */
  costEstimated?: boolean;
  /**
   * The titles of such calls, its subagents' too.
   */
  denied: string[];
  /**
   * Since the turn before it ended.
   */
  notices: string[];
  goal?: GoalResult | null;
}
/**
 * Tokens that were used.
 */
export interface Usage {
  /**
   * All of the input, cached or not.
   *
   * @default 0
   */
  inputTokens: number;
  /**
   * Reasoning included.
   *
   * @default 0
   */
  outputTokens: number;
  /**
   * @default 0
   */
  cacheReadTokens: number;
  /**
   * @default 0
   */
  cacheWriteTokens: number;
}
/**
 * Why some work failed.
 */
export interface Fault {
  /**
   * A stable word.
   */
  reason: string;
  message: string;
}
/**
 * What the latest check of a goal found.
 */
export interface GoalResult {
  command: string;
  passed: boolean;
  /**
   * How often it was checked in this turn.
   */
  rounds: number;
  /**
   * The tests, and the check's own scripts, that the work changed or deleted.
   */
  changedChecks: ChangedFile[];
}
/**
 * The params of `turn/steer`, the params of `turn/inject`.
 */
export interface AddInput {
  sessionId: string;
  input: string | ContentBlock[];
}
/**
 * The result of `turn/steer`.
 */
export interface Steered {
  /**
   * The turn that it joins or starts, unless another process runs that.
   */
  turnId?: string | null;
}
/**
 * The params of `turn/cancel`.
 */
export interface CancelTurns {
  sessionId: string;
  turnId?: string | null;
}
/**
 * The result of `tool/list`.
 */
export interface ToolList {
  tools: ToolSpec[];
}
/**
 * A tool as the model sees it.
 */
export interface ToolSpec {
  name: string;
  description: string;
  inputSchema: {
    [k: string]: unknown;
  };
}
/**
 * The params of `tool/register`.
 */
export interface RegisterTools {
  sessionId: string;
  tools: HostTool[];
  /**
   * They take the place of registered tools of the same names, which is otherwise an error.
   *
   * @default false
   */
  replace?: boolean;
}
/**
 * A tool that the client runs.
 */
export interface HostTool {
  name: string;
  description: string;
  inputSchema: {
    [k: string]: unknown;
  };
  /**
   * It may run in `plan` mode, and beside other such calls.
   *
   * @default false
   */
  readOnly?: boolean;
  /**
   * Each call asks first, in every mode.
   *
   * @default false
   */
  needsApproval?: boolean;
}
/**
 * The params of `tool/unregister`.
 */
export interface UnregisterTools {
  sessionId: string;
  names: string[];
}
/**
 * The params of `tool/call`.
 */
export interface CallTool {
  sessionId: string;
  name: string;
  /**
   * @default {}
   */
  arguments?: {
    [k: string]: unknown;
  };
}
/**
 * The result of `tool/call`, the result of `host/tool/call`.
 */
export interface ToolOutcome {
  success: boolean;
  output: string;
  /**
   * @default []
   */
  images?: Image[];
}
/**
 * The result of `subagent/providers`.
 */
export interface ProviderList {
  providers: ProviderInfo[];
}
/**
 * A provider of subagents.
 */
export interface ProviderInfo {
  name: string;
  capabilities: ProviderCapabilities;
}
/**
 * The options that a provider of subagents supports.
 */
export interface ProviderCapabilities {
  depthLimit: boolean;
  outputSchema: boolean;
  toolFilter: boolean;
  sendMessage: boolean;
  resume: boolean;
}
/**
 * The params of `subagent/start`.
 */
export interface StartSubagent {
  sessionId: string;
  provider: string;
  prompt: string | ContentBlock[];
  description?: string | null;
  agent?: string | null;
  model?: string | null;
  maxDepth?: number | null;
  toolFilter?: ToolFilter | null;
  outputSchema?: {
    [k: string]: unknown;
  } | null;
  /**
   * Work in a copy of the files, and merge back at the end
   *
   * @default false
   */
  isolated?: boolean;
  until?: string | null;
  /**
   * The highest mode that it may have; never above its parent's
   */
  mode?: Mode | null;
}
/**
 * The result of `subagent/start`, the params of `subagent/wait`, the params of `subagent/resume`, the params of `subagent/cancel`.
 */
export interface AboutSubagent {
  subagentId: string;
}
/**
 * The result of `subagent/wait`.
 */
export interface SubagentResult {
  stopReason: StopReason;
  lastAssistantMessage: string;
  usage: Usage;
  changes: ChangedFile[];
  denied: string[];
  notices: string[];
  structured?: unknown;
  error?: Fault | null;
  /**
   * @default []
   */
  unmerged?: ChangedFile[];
  costUsd?: number | null;
  /**
   * @default false
   */
  costEstimated?: boolean;
  goal?: GoalResult | null;
}
/**
 * The params of `subagent/send`.
 */
export interface SendToSubagent {
  subagentId: string;
  input: string | ContentBlock[];
  /**
   * For the turn that this starts; a busy child keeps its own.
   */
  outputSchema?: {
    [k: string]: unknown;
  } | null;
}
/**
 * The result of `subagent/resume`.
 */
export interface SubagentInfo {
  subagentId: string;
  provider: string;
  title: string;
  depth: number;
  running: boolean;
  stopReason?: StopReason | null;
}
/**
 * The result of `subagent/list`.
 */
export interface SubagentList {
  subagents: SubagentInfo[];
}
/**
 * The params of `host/definitions/resolve`, the params of `host/definitions/delegatesFor`.
 */
export interface AboutDefinition {
  sessionId: string;
  agent: string;
  cwd: string;
  id: string;
}
/**
 * What one call would touch.
 *
 * `read` and `write` name a resolved absolute path, and `execute` a shell command and `network` a host. `host` is a
 * tool of the client's that may change things, `external` names an MCP tool, and `none` has no effect outside the
 * conversation.
 */
export interface Access {
  kind: "execute" | "external" | "host" | "network" | "none" | "read" | "write";
  /**
   * @default ""
   */
  target?: string;
  /**
   * The command will run inside the OS sandbox, or the path is in that sandbox's own /tmp.
   *
   * @default false
   */
  sandboxed?: boolean;
  /**
   * The command is a line of known readers, and its sandbox lets it write nothing.
   *
   * @default false
   */
  readOnly?: boolean;
}
/**
 * The params of `host/budget/acquire`.
 */
export interface AcquireBudget {
  sessionId: string;
  agent: string;
  model: string;
  estimatedInputTokens: number;
}
/**
 * The result of `host/budget/acquire`.
 */
export interface Allowance {
  granted: boolean;
  permit?: string | null;
  /**
   * @default false
   */
  compact?: boolean;
  reason?: string | null;
}
/**
 * The result of `host/questions/ask`.
 */
export interface Answer {
  answer: string | null;
}
/**
 * The result of `host/approval/request`.
 */
export interface Approval {
  /**
   * @default false
   */
  approved?: boolean;
  /**
   * @default false
   */
  remember?: boolean;
  /**
   * The model is told it.
   */
  reason?: string | null;
  /**
   * To run the call with, in place of the model's.
   */
  arguments?: {
    [k: string]: unknown;
  } | null;
  /**
   * The answer will come later, from any process.
   *
   * @default false
   */
  defer?: boolean;
  /**
   * One of a plan's `modes`; by default the first, which is the strictest.
   */
  mode?: Mode | null;
}
/**
 * A reply of the model's.
 */
export interface AssistantMessage {
  role: "assistant";
  content: Part[];
  /**
   * The model that wrote it, as `provider/model`.
   *
   * @default ""
   */
  origin?: string;
}
/**
 * What the model thought before it answered.
 */
export interface Reasoning {
  type: "reasoning";
  text: string;
  /**
   * A signature or ciphertext, for the message's origin only.
   */
  opaque?: unknown;
}
/**
 * The model's call of a tool.
 */
export interface ToolUse {
  type: "toolUse";
  id: string;
  name: string;
  /**
   * JSON as the model wrote it, so perhaps broken.
   */
  arguments: string;
  opaque?: unknown;
  /**
   * The id that the message's origin gave it, if that can be sent back.
   */
  originId?: string | null;
}
/**
 * The result of `host/security/authorizeTool`.
 */
export interface Authorization {
  decision: "allow" | "ask" | "deny";
  reason?: string | null;
  /**
   * With `ask`: what "always allow" would remember.
   *
   * @default []
   */
  rules?: string[];
  /**
   * With `ask`: a hook's `allow` does not answer it.
   *
   * @default false
   */
  needsUser?: boolean;
}
/**
 * The params of `host/security/authorizeTool`.
 */
export interface AuthorizeTool {
  sessionId: string;
  agent: string;
  call: string;
  tool: string;
  arguments: {
    [k: string]: unknown;
  };
  access: Access;
  mode: Mode;
  cwd: string;
  /**
   * The session's directories besides `cwd`.
   *
   * @default []
   */
  roots?: string[];
  /**
   * The call is an isolated subagent's, and really acts on this copy of `cwd`.
   */
  copy?: string | null;
}
/**
 * The params of `host/tool/call`.
 */
export interface CallHostTool {
  sessionId: string;
  agent: string;
  call: string;
  name: string;
  arguments: {
    [k: string]: unknown;
  };
  /**
   * The session for which the tool was registered: `sessionId` may be one of its subagents.
   */
  owner: string;
}
/**
 * The result of `host/outcome/classify`.
 */
export interface Classification {
  outcome: "permanent" | "retryable" | "success";
}
/**
 * The params of `host/outcome/classify`.
 */
export interface Classify {
  sessionId: string;
  agent: string;
  tool: string;
  success: boolean;
  output: string;
}
/**
 * The session's slash commands have changed, as when an MCP server has listed its prompts.
 */
export interface CommandsChanged {
  type: "CommandsChanged";
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The older history is being replaced with a summary, or that has ended.
 */
export interface Compaction {
  type: "Compaction";
  id: string;
  status: "cancelled" | "completed" | "failed" | "in_progress";
  summary?: string | null;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The params of `host/model/complete`.
 */
export interface Complete {
  sessionId: string;
  agent: string;
  request: string;
  model: string;
  systemPrompt: string;
  messages: Message[];
  tools: ToolSpec[];
  effort?: Effort | null;
}
/**
 * What the user said.
 */
export interface UserMessage {
  role: "user";
  content: Content[];
}
/**
 * The answers to all the calls of the message before it, in the order of those calls.
 */
export interface ToolMessage {
  role: "tool";
  results: ToolAnswer[];
}
/**
 * The result of one call.
 */
export interface ToolAnswer {
  call: string;
  success: boolean;
  content: Content[];
}
/**
 * The result of `host/model/complete`.
 */
export interface Completion {
  message: AssistantMessage;
  usage?: Usage | null;
  /**
   * @default "completed"
   */
  stopReason?: "completed" | "max_tokens" | "refusal";
  /**
   * What the provider says that the reply cost.
   */
  costUsd?: number | null;
  /**
   * How many of the cache writes were to Anthropic's one-hour cache.
   *
   * @default 0
   */
  hourCacheTokens?: number;
}
/**
 * The params of `host/context/compose`.
 */
export interface Compose {
  sessionId: string;
  agent: string;
  cwd: string;
  input: string;
  /**
   * The session's own prompt, which goes before the composed one.
   */
  instructions?: string | null;
  /**
   * The session's other directories.
   *
   * @default []
   */
  directories?: string[];
}
/**
 * The result of `host/context/compose`.
 */
export interface Composition {
  systemPrompt: string;
  preamble?: string | null;
  /**
   * For the user, who is shown each once in a session.
   *
   * @default []
   */
  notices?: string[];
  /**
   * By name; a later change to one joins as a note.
   *
   * @default {}
   */
  sections?: {
    [k: string]: string;
  };
}
/**
 * The session's options have changed, and these are the ones that a user picks.
 */
export interface Configured {
  type: "Configured";
  mode: Mode;
  model?: string | null;
  effort?: Effort | null;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The size of the latest request and its reply, against the model's window, in tokens.
 */
export interface ContextUsed {
  type: "ContextUsed";
  used: number;
  size: number;
  /**
   * Of the whole session, unless its models are free.
   */
  costUsd?: number | null;
  /**
   * @default false
   */
  costEstimated?: boolean;
  /**
   * Of the whole session, subagents included.
   *
   * @default {"inputTokens":0,"outputTokens":0,"cacheReadTokens":0,"cacheWriteTokens":0}
   */
  usage?: Usage;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * An agent: its prompt, model and tools.
 */
export interface Definition {
  id: string;
  description: string;
  systemPrompt?: string | null;
  model?: string | null;
  tools?: string[] | null;
  subagents?: string[] | null;
  /**
   * @default []
   */
  deniedTools?: string[];
  /**
   * As a subagent, it works in a copy of the files.
   *
   * @default false
   */
  isolated?: boolean;
}
/**
 * The result of `host/definitions/list`.
 */
export interface Definitions {
  definitions: Definition[];
  /**
   * @default []
   */
  notices?: string[];
}
/**
 * The result of `host/definitions/delegatesFor`.
 */
export interface Delegates {
  ids: string[];
}
/**
 * Something has failed.
 */
export interface Error {
  type: "Error";
  message: string;
  reason: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The `data` of an error.
 */
export interface ErrorData {
  reason: ErrorReason;
  /**
   * With `unknown_session`: the id that was not found.
   */
  sessionId?: string;
}
/**
 * How an earlier task went.
 */
export interface Experience {
  task: string;
  outcome: string;
  success: boolean;
}
/**
 * The result of `host/experience/recall`.
 */
export interface Experiences {
  items: Experience[];
}
/**
 * The end of a turn. It is always the turn's last event.
 */
export interface Finished {
  type: "Finished";
  stopReason: StopReason;
  usage: Usage;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The params of `host/memory/threadSummary`.
 */
export interface HostRequest {
  sessionId: string;
  agent: string;
}
/**
 * The params of `host/definitions/list`.
 */
export interface InWorkspace {
  sessionId: string;
  agent: string;
  cwd: string;
}
/**
 * What the user said, as it was stored.
 */
export interface Input {
  type: "Input";
  content: Content[];
  message: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A background command has ended.
 */
export interface JobFinished {
  type: "JobFinished";
  job: string;
  /**
   * None if it was stopped.
   */
  exitCode: number | null;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The next piece of a background command's output.
 */
export interface JobOutput {
  type: "JobOutput";
  job: string;
  text: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A command that goes on in the background after its call has finished.
 */
export interface JobStarted {
  type: "JobStarted";
  job: string;
  call: string;
  command: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The result of `host/memory/recall`.
 */
export interface Memories {
  items: Memory[];
}
/**
 * A remembered fact.
 */
export interface Memory {
  id: string;
  text: string;
}
/**
 * A request to a model has ended, for a step or for a summary.
 */
export interface ModelCalled {
  type: "ModelCalled";
  model: string;
  seconds: number;
  usage: Usage;
  /**
   * A stable word.
   */
  error?: string | null;
  /**
   * The provider did not count all of the tokens.
   *
   * @default false
   */
  usageEstimated?: boolean;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The params of `model/delta`.
 */
export interface ModelDelta {
  request: string;
  text?: string | null;
  thought?: string | null;
}
/**
 * Something for the user that is no part of the conversation.
 */
export interface Notice {
  type: "Notice";
  message: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * An item of the model's to-do list.
 */
export interface PlanStep {
  content: string;
  status: "completed" | "in_progress" | "pending";
}
/**
 * The model's whole to-do list, which has changed.
 */
export interface PlanUpdated {
  type: "PlanUpdated";
  steps: PlanStep[];
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A turn has begun.
 */
export interface Started {
  type: "Started";
  agent: string;
  /**
   * From the `_meta` of the request that asked for the turn.
   */
  traceparent?: string | null;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The next piece of a reply's text.
 */
export interface Token {
  type: "Token";
  text: string;
  /**
   * The same for all the pieces of one reply.
   */
  message: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The next piece of the model's reasoning.
 */
export interface Thought {
  type: "Thought";
  text: string;
  message: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A reply failed and is being retried, so its tokens and thoughts are no part of the conversation.
 */
export interface Voided {
  type: "Voided";
  message: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A call that is not yet allowed. Exactly one `ToolCallFinished` follows.
 */
export interface ToolCall {
  type: "ToolCall";
  call: string;
  tool: string;
  arguments: {
    [k: string]: unknown;
  };
  view: ToolView;
  /**
   * The `run_code` call whose script made it.
   */
  parent?: string | null;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A call was allowed, and has begun.
 */
export interface ToolCallRunning {
  type: "ToolCallRunning";
  call: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The next piece of a running command's output.
 */
export interface ToolOutput {
  type: "ToolOutput";
  call: string;
  text: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The result of a call.
 */
export interface ToolCallFinished {
  type: "ToolCallFinished";
  call: string;
  success: boolean;
  output: string;
  outcome: "cancelled" | "deferred" | "denied" | "failure" | "interrupted" | "success" | "timeout";
  /**
   * @default []
   */
  diffs?: Diff[];
  /**
   * Of a command.
   */
  exitCode?: number | null;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A subagent starts working, for the first time or again. Its own events follow, under its id.
 */
export interface SubagentStarted {
  type: "SubagentStarted";
  subagent: string;
  provider: string;
  depth: number;
  title: string;
  /**
   * The tool call that set it to work.
   */
  call?: string | null;
  /**
   * @default false
   */
  background?: boolean;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * A subagent is idle.
 */
export interface SubagentFinished {
  type: "SubagentFinished";
  subagent: string;
  stopReason: StopReason;
  lastAssistantMessage: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The session has a new title.
 */
export interface Titled {
  type: "Titled";
  title: string;
  /**
   * The turn's id; work that is in no turn has none.
   */
  run?: string | null;
  /**
   * Of the stored event that it completes; `session/follow` can resume after it.
   */
  seq?: number | null;
}
/**
 * The params of `progress`.
 */
export interface ProgressReport {
  sessionId: string;
  event: ProgressEvent;
  /**
   * The follower that this copy is for.
   */
  followId?: string | null;
}
/**
 * The params of `host/questions/ask`.
 */
export interface Question {
  sessionId: string;
  agent: string;
  question: string;
  options?: string[] | null;
  call?: string | null;
}
/**
 * The params of `host/memory/recall`.
 */
export interface Recall {
  sessionId: string;
  agent: string;
  query: string;
}
/**
 * The params of `host/experience/recall`.
 */
export interface RecallExperience {
  sessionId: string;
  agent: string;
  task: string;
}
/**
 * The params of `host/experience/record`.
 */
export interface RecordExperience {
  sessionId: string;
  agent: string;
  task: string;
  outcome: string;
  success: boolean;
}
/**
 * The params of `host/budget/record`.
 */
export interface RecordUsage {
  sessionId: string;
  agent: string;
  permit: string | null;
  model: string;
  usage: Usage;
  /**
   * A free model has none.
   */
  costUsd?: number | null;
  /**
   * @default false
   */
  costEstimated?: boolean;
}
/**
 * The params of `host/memory/remember`.
 */
export interface Remember {
  sessionId: string;
  agent: string;
  text: string;
}
/**
 * The result of `host/memory/remember`.
 */
export interface Remembered {
  id: string;
}
/**
 * `session_id` is that of the root session, whose subagents use its key.
 */
export interface ResolveKey {
  sessionId: string;
  agent: string;
  provider: string;
  /**
   * The provider has refused the last answer.
   *
   * @default false
   */
  refused?: boolean;
}
/**
 * The params of `host/model/resolve`.
 */
export interface ResolveModel {
  sessionId: string;
  agent: string;
  role: "main" | "subagent";
  /**
   * What the agent's definition asks for.
   */
  modelPin?: string | null;
  /**
   * What was chosen for this session.
   */
  sessionModel?: string | null;
}
/**
 * The result of `host/definitions/resolve`.
 */
export interface ResolvedDefinition {
  definition: Definition | null;
}
/**
 * The result of `host/credentials/resolve`.
 */
export interface ResolvedKey {
  apiKey: string | null;
}
/**
 * The result of `host/model/resolve`.
 */
export interface ResolvedModel {
  model: string;
  contextWindow?: number | null;
  notice?: string | null;
}
/**
 * The params of `host/security/screenInput`.
 */
export interface ScreenInput {
  sessionId: string;
  agent: string;
  text: string;
  origin: "context" | "diff" | "experience" | "hook" | "memory" | "tool" | "user";
}
/**
 * The result of `host/security/screenInput`.
 */
export interface Screening {
  outcome: "block" | "pass" | "redact";
  text?: string | null;
  reason?: string | null;
}
/**
 * The result of `host/memory/threadSummary`.
 */
export interface ThreadSummary {
  summary: string | null;
}
/**
 * The params of `host/learning/turnComplete`.
 */
export interface TurnComplete {
  sessionId: string;
  agent: string;
  input: string;
  output: string;
  /**
   * The name of each call, in order.
   */
  tools: string[];
  usage: Usage;
  stopReason: StopReason;
}
/**
 * What the server may ask of a client.
 */
export interface HostRequests {
  /**
   * Run a tool that the client registered.
   */
  "host/tool/call": {
    params: CallHostTool;
    result: ToolOutcome;
  };
  /**
   * Write the next reply of a `host/...` model.
   */
  "host/model/complete": {
    params: Complete;
    result: Completion;
  };
  /**
   * Whether this call may run, and whether to remember its `rules` for the workspace.
   */
  "host/approval/request": {
    params: RequestApproval;
    result: Approval;
  };
  /**
   * What the user says, or null if they decline.
   */
  "host/questions/ask": {
    params: Question;
    result: Answer;
  };
  /**
   * The key for this session and provider, or null for the server's own.
   */
  "host/credentials/resolve": {
    params: ResolveKey;
    result: ResolvedKey;
  };
  /**
   * Asked before each tool call.
   */
  "host/security/authorizeTool": {
    params: AuthorizeTool;
    result: Authorization;
  };
  /**
   * Asked about each text on its way to the model or the log. `redact` comes with the text to use.
   */
  "host/security/screenInput": {
    params: ScreenInput;
    result: Screening;
  };
  /**
   * The system prompt, which should seldom change, and a preamble, which joins the history when it does.
   */
  "host/context/compose": {
    params: Compose;
    result: Composition;
  };
  /**
   * The agent with this id, or null.
   */
  "host/definitions/resolve": {
    params: AboutDefinition;
    result: ResolvedDefinition;
  };
  /**
   * Every agent.
   */
  "host/definitions/list": {
    params: InWorkspace;
    result: Definitions;
  };
  /**
   * The agents to which this one may delegate.
   */
  "host/definitions/delegatesFor": {
    params: AboutDefinition;
    result: Delegates;
  };
  /**
   * The model for this role, as `provider/model`. The pin is advice. The host itself serves `host/...`.
   */
  "host/model/resolve": {
    params: ResolveModel;
    result: ResolvedModel;
  };
  /**
   * Asked before each model call. It may wait, and may ask for the history to be compacted.
   */
  "host/budget/acquire": {
    params: AcquireBudget;
    result: Allowance;
  };
  /**
   * Records the usage of a granted call, including one that failed or was cancelled.
   */
  "host/budget/record": {
    params: RecordUsage;
    result: Done;
  };
  /**
   * Asked at the start of a turn. The best come first: what does not fit is cut from the end.
   */
  "host/memory/recall": {
    params: Recall;
    result: Memories;
  };
  /**
   * Asked when the model calls its `remember` tool.
   */
  "host/memory/remember": {
    params: Remember;
    result: Remembered;
  };
  /**
   * Asked at the start of a turn: what happened in this thread before, or null.
   */
  "host/memory/threadSummary": {
    params: HostRequest;
    result: ThreadSummary;
  };
  /**
   * Asked at the start of a turn. The best come first: what does not fit is cut from the end.
   */
  "host/experience/recall": {
    params: RecallExperience;
    result: Experiences;
  };
  /**
   * Told at the end of a turn that was not cancelled.
   */
  "host/experience/record": {
    params: RecordExperience;
    result: Done;
  };
  /**
   * Asked after each tool call that ran.
   */
  "host/outcome/classify": {
    params: Classify;
    result: Classification;
  };
  /**
   * Told after each turn.
   */
  "host/learning/turnComplete": {
    params: TurnComplete;
    result: Done;
  };
}
/**
 * The messages that get no answer.
 */
export interface Notifications {
  /**
   * What a session is doing.
   */
  progress: {
    params: ProgressReport;
  };
  /**
   * A piece of the reply that the client is writing.
   */
  "model/delta": {
    params: ModelDelta;
  };
}

export const SDK_VERSION = 1;

/** The methods of each capability. */
export const CAPABILITIES = {
  model: ["complete", "resolve"],
  approval: ["request"],
  questions: ["ask"],
  credentials: ["resolve"],
  security: ["authorizeTool", "screenInput"],
  context: ["compose"],
  definitions: ["resolve", "list", "delegatesFor"],
  budget: ["acquire", "record"],
  memory: ["recall", "remember", "threadSummary"],
  experience: ["recall", "record"],
  outcome: ["classify"],
  learning: ["turnComplete"],
} as const;
