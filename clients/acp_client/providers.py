"""What a program can provide to the agent, as the types of the client's options.

Any object with the methods will do, synchronous or not. A method that has a body here is optional, and that body is
what happens without it. Subclass the protocol to have a type checker know that, and check your `@override`s.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Literal, Protocol

from acp_protocol.values import capabilities as values

type Answer[T] = T | Awaitable[T]


class ApprovalProvider(Protocol):
    @abstractmethod
    def request(self, request: values.RequestApproval, /) -> Answer[values.Approval | bool]:
        """Return whether a call may run, or `Approval(defer=True)` to answer later."""


class QuestionsProvider(Protocol):
    @abstractmethod
    def ask(self, request: values.Question, /) -> Answer[values.Answer | str | None]:
        """Return the user's answer to the model's question, or None if they decline."""


class SecurityProvider(Protocol):
    def authorize_tool(
        self, request: values.AuthorizeTool, /
    ) -> Answer[values.Authorization | Literal["allow", "deny", "ask"]]:
        """Return whether a call may run. The built-in gate has its say too, and the stricter answer wins."""
        return "allow"

    def screen_input(self, request: values.ScreenInput, /) -> Answer[values.Screening | Literal["pass", "block"]]:
        """Return whether a text may reach the model and the log."""
        return "pass"


class ContextProvider(Protocol):
    @abstractmethod
    def compose(self, request: values.Compose, /) -> Answer[values.Composition | str]:
        """Return the system prompt."""


class DefinitionsProvider(Protocol):
    @abstractmethod
    def resolve(
        self, request: values.AboutDefinition, /
    ) -> Answer[values.ResolvedDefinition | values.Definition | None]:
        """Return the agent with this id, or None."""

    @abstractmethod
    def list(self, request: values.InWorkspace, /) -> Answer[values.Definitions | Sequence[values.Definition]]:
        """Return every agent."""

    def delegates_for(self, request: values.AboutDefinition, /) -> Answer[values.Delegates | Sequence[str]]:
        """Return the ids of the agents to which this one may delegate."""
        return ()


class ModelProvider(Protocol):
    @abstractmethod
    def resolve(self, request: values.ResolveModel, /) -> Answer[values.ResolvedModel | str]:
        """Return the model of a turn, as `provider/model`."""

    def complete(self, request: values.Complete, /) -> object:
        """Return or yield the next reply of a `host/...` model."""
        raise NotImplementedError("model= has no method complete(request), which a host/ model needs")


class CredentialsProvider(Protocol):
    @abstractmethod
    def resolve(self, request: values.ResolveKey, /) -> Answer[values.ResolvedKey | str | None]:
        """Return the API key that a session is to spend, or None for the server's own."""


class BudgetProvider(Protocol):
    def acquire(self, request: values.AcquireBudget, /) -> Answer[values.Allowance | bool]:
        """Return whether the model may be called."""
        return True

    def record(self, request: values.RecordUsage, /) -> object:
        """Take note of what a granted call used."""
        return None


class MemoryProvider(Protocol):
    @abstractmethod
    def recall(self, request: values.Recall, /) -> Answer[values.Memories | Sequence[values.Memory]]:
        """Return what is known that bears on a prompt, the best first."""

    def remember(self, request: values.Remember, /) -> Answer[values.Remembered | str]:
        """Store a fact for the model, and return its id."""
        raise NotImplementedError("this memory is read-only")

    def thread_summary(self, request: values.HostRequest, /) -> Answer[values.ThreadSummary | str | None]:
        """Return what happened in this thread before, or None."""
        return None


class ExperienceProvider(Protocol):
    def recall(self, request: values.RecallExperience, /) -> Answer[values.Experiences | Sequence[values.Experience]]:
        """Return how earlier tasks like this one went, the best first."""
        return ()

    def record(self, request: values.RecordExperience, /) -> object:
        """Take note of how a task went."""
        return None


class OutcomeProvider(Protocol):
    @abstractmethod
    def classify(self, request: values.Classify, /) -> Answer[values.Classification | values.Verdict]:
        """Return whether a call is worth another try."""


class LearningProvider(Protocol):
    @abstractmethod
    def turn_complete(self, request: values.TurnComplete, /) -> object:
        """Take note of a turn that has ended."""


PROVIDERS: dict[str, type] = {
    "approval": ApprovalProvider,
    "questions": QuestionsProvider,
    "security": SecurityProvider,
    "context": ContextProvider,
    "definitions": DefinitionsProvider,
    "model": ModelProvider,
    "credentials": CredentialsProvider,
    "budget": BudgetProvider,
    "memory": MemoryProvider,
    "experience": ExperienceProvider,
    "outcome": OutcomeProvider,
    "learning": LearningProvider,
}
