"""A request for a subagent, and the checks that it passes before anything starts."""

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import AboutDefinition, Definition
from acp_protocol.values.messages import Content
from acp_protocol.values.subagents import DEFAULT_AGENT
from acp_protocol.values.tools import Mode, ToolFilter
from acp_runtime.base.errors import Failure
from acp_runtime.core.ceiling import Ceiling
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.provider import SubagentProvider
from acp_runtime.core.toolbox import Toolbox, with_our_names
from acp_runtime.core.turn import require_valid_goal
from acp_runtime.ports.options import Goal, Lineage, SessionOptions

_EVERY_TOOL = ToolFilter()


class SubagentSpec(Struct, frozen=True):
    prompt: tuple[Content, ...]
    provider: str = "spawn"
    description: str | None = None
    agent: str | None = None
    model: str | None = None
    mode: Mode | None = None
    max_depth: int | None = None
    tool_filter: ToolFilter | None = None
    output_schema: JsonObject | None = None
    isolated: bool = False
    goal: Goal | None = None
    is_attempt: bool = False  # it starts before its parent's turn has a prefix to repeat


def provider_called(parent: Context, name: str) -> SubagentProvider:
    if name not in (providers := parent.services.providers):
        raise Failure("unknown_provider", f"there is no subagent provider {name!r}; there are: {', '.join(providers)}")
    provider = providers[name]
    assert isinstance(provider, SubagentProvider)
    return provider


def unsupported(provider: str, what: str) -> Failure:
    return Failure("unsupported_capability", f"the provider {provider} does not support {what}")


async def inherited_filter(parent: Context, name: str, withheld: ToolFilter = _EVERY_TOOL) -> ToolFilter:
    """Return the parent's tool filter. Refuses a provider that cannot enforce all that binds the parent."""
    tool_filter = parent.tool_filter(await parent.definition()) & withheld
    if not provider_called(parent, name).confined:
        restrictions = {
            "plan mode": parent.options.mode == "plan",
            "a tool filter": tool_filter != ToolFilter(),
            "the host's security gate": parent.host.has_own_gate,
        }
        if binding := next((what for what, binds in restrictions.items() if binds), None):
            raise unsupported(name, f"{binding}, which binds this session and so its subagents")
    return tool_filter


async def options_for(spec: SubagentSpec, parent: Context, toolbox: Toolbox) -> SessionOptions:
    provider = provider_called(parent, spec.provider)
    _check_capabilities(spec, provider)
    await require_valid_goal(parent, spec.goal)
    mode = spec.mode or parent.options.mode
    if Ceiling(parent.options.mode).lower(mode) != mode:
        raise Failure("denied", f"a subagent's mode cannot be above its parent's, which is {parent.options.mode}")
    max_depth = parent.max_depth if spec.max_depth is None else min(spec.max_depth, parent.max_depth)
    if (depth := parent.depth + 1) > max_depth:
        raise Failure("depth_limit", f"a subagent here would be at depth {depth}, and the depth limit is {max_depth}")
    asked = with_our_names(spec.tool_filter or ToolFilter())
    await toolbox.require_valid_filter(asked)
    if provider.workers:
        if parent.ceiling.is_confined:
            raise unsupported(spec.provider, "keeping a subagent to this client's folders")
        await provider.workers.check(parent, asked.allow or ())
    tool_filter = await inherited_filter(parent, spec.provider, toolbox.withheld) & asked
    agent = spec.agent or (parent.options.agent if provider.forks else DEFAULT_AGENT)
    same_agent = provider.forks and agent == parent.options.agent
    definition = await _definition_of_delegate(parent, agent, is_self=same_agent)
    # A worker can reach no copy but one of its own.
    isolated = spec.isolated or (definition.isolated and not same_agent) or bool(provider.workers and parent.originals)
    keeps_plan = (
        same_agent
        and spec.model is None
        and not spec.is_attempt
        and _turn_settings(parent.state.options_at_turn_start) == _turn_settings(parent.options)
    )
    return replace(
        parent.options,
        agent=agent,
        mode=mode,
        model=spec.model or (None if definition.model and not same_agent else parent.options.model),
        system_prompt=parent.options.system_prompt if provider.forks else None,
        tool_filter=tool_filter,
        max_depth=max_depth,
        depth=depth,
        goal=spec.goal,
        lineage=Lineage(
            parent.id,
            spec.provider,
            keeps_plan,
            remote=bool(provider.workers),
            isolated=isolated,
            highest_mode=spec.mode or "full",
        ),
    )


def _turn_settings(options: SessionOptions) -> tuple[object, ...]:
    """Return the options that a turn's prompt prefix depends on."""
    return options.agent, options.model, options.effort, options.system_prompt, options.extra_prompt


def _check_capabilities(spec: SubagentSpec, provider: SubagentProvider) -> None:
    can = provider.capabilities
    needs = {
        "depthLimit": (spec.max_depth, can.depth_limit),
        "outputSchema": (spec.output_schema, can.output_schema),
        "toolFilter": (spec.tool_filter, can.tool_filter),
        "a choice of agent": (spec.agent, provider.confined),
        "a choice of mode": (spec.mode, provider.confined and not provider.workers),
        "a choice of model": (spec.model, provider.confined),
    }
    for what, (asked, offered) in needs.items():
        if asked is not None and not offered:
            raise unsupported(spec.provider, what)


async def _definition_of_delegate(parent: Context, agent: str, *, is_self: bool) -> Definition:
    """Return an agent's definition. Refuses one that does not exist, or to which the parent may not delegate."""
    definition = await parent.definition(agent)
    if not is_self:
        request = AboutDefinition(*parent.about, parent.options.cwd, parent.options.agent)
        if agent not in (allowed := (await parent.host.definitions.delegates_for(request)).ids):
            others = ", ".join(allowed) or "nobody"
            raise Failure("delegation_denied", f"{parent.options.agent} may not delegate to {agent}, only to: {others}")
    return definition
