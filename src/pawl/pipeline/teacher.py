"""Runs the model that `teacher` under `[improve]` names, and keeps it within its cap."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pawl.agent.agent import Agent
from pawl.agent.routing.router import Router
from pawl.agent.session import Mixture
from pawl.backends.endpoint.spending import CapReachedError, Spending, money
from pawl.core.digests import canonical
from pawl.core.episodes import Step
from pawl.core.errors import InputError, OutageError, ReplyError
from pawl.core.executors import Capabilities, Executor, ExecutorWrapper, Prompt
from pawl.core.harness import THINKING_TOKENS, Equipment, Harness, Provider, Sampling, Specialist
from pawl.core.quotes import spell_json
from pawl.engine.files import locate
from pawl.engine.installed import require_engine
from pawl.pipeline.meter import Meter
from pawl.project.config import CONFIG
from pawl.project.runtime import Runtime
from pawl.rollout.runner import RolloutRunner

# Its count is kept beside the endpoints' costs, in millions of tokens, under a name that none has.
_ACCOUNT, _MILLION = "[improve] teacher", 1e6
# A token is a byte at least. This covers what a chat template adds.
_TEMPLATE_TOKENS = 512
# A hosted model may reason unseen before it answers, and that counts towards its limit.
_ROOM_ON_AN_ENDPOINT, _ROOM_HERE = 2048, 256


class ModelTeacher:
    """An endpoint or a local model, which plays the pair's episodes in place of its weights."""

    def __init__(self, runtime: Runtime, meter: Meter, like: RolloutRunner) -> None:
        """`like` is the runner of the pair's own attempts, whose checker and tools it shares."""
        self._runtime, self._meter, self._like = runtime, meter, like
        settings = runtime.config.improve
        self._name, self._cap = settings.teacher, settings.teacher_tokens
        self._endpoint = runtime.config.endpoints.get(self._name)

    def describe(self) -> str:
        """Says who it is and what it may still spend. Raises if there is no such model."""
        left = max(0, self._cap - self._spent())
        text = f"at most {left:,} more tokens, of teacher_tokens = {self._cap:,} under [improve]"
        if (endpoint := self._endpoint) is None:
            self._find()
            return f"The teacher, {self._name}, runs here on practice tasks, for {text}."
        self._runtime.models.model(self._name)
        text = (
            f"The teacher, {endpoint.model} at {endpoint.url}, is sent practice tasks, for {text}."
        )
        if (prices := endpoint.for_model(endpoint.model)).priced:
            most = max(prices.cost(left, 0), prices.cost(0, left))
            text += f" That is {money(most)} at most."
        if endpoint.max_spend is not None:
            text += f" Its endpoint's max_spend of {money(endpoint.max_spend)} holds too."
        return text

    def runner(self, pair: str) -> RolloutRunner:
        """Returns a runner that plays the pair's episodes on the teacher."""
        runtime, executor = self._runtime, self._executor
        own = runtime.pairs.harness(pair)
        specialist = _spelt_out(own.named(self._like.pin), executor.dialect)
        # The rest of `provider` is for the pair's own endpoint.
        provider = Provider(tool_choice=own.equipment.provider.tool_choice)
        equipment = own.equipment.model_copy(update={"provider": provider})
        harness = Harness(model=self._name, specialists=(specialist,), equipment=equipment)

        def build(part: Specialist, _: str | None, given: Equipment) -> Agent:
            return Agent(part, None, executor.dialect, runtime.models.embedder, given)

        mixture = Mixture(harness, {}, Router(harness, runtime.models.embedder, None), build)
        counted = self._meter.executor(executor)
        return replace(self._like, executor=counted, mixtures=lambda _: mixture, workers=None)

    def stopped(self) -> str:
        """Says why it can be asked no more, if a cap has been reached."""
        if "_executor" in self.__dict__ and self._executor.refusal:
            return f"The teacher stopped: {self._executor.refusal}"
        return ""

    @cached_property
    def _executor(self) -> "CappedExecutor":
        return CappedExecutor(self._runtime.models.model(self._name), self._spending, self._cap)

    @cached_property
    def _spending(self) -> Spending:
        return Spending(self._runtime.models.spending_in, _ACCOUNT)

    def _spent(self) -> int:
        return round(self._spending.spent() * _MILLION)

    def _find(self) -> None:
        require_engine(f"The teacher {self._name!r}")
        try:
            locate(self._name, root=self._runtime.root)
        except InputError as error:
            raise InputError(
                f"the teacher {self._name!r} is no endpoint, and no model: {error.cause}",
                file=self._runtime.root / CONFIG,
                mend="Name a table [endpoints.NAME], a folder or a model on the hub.",
            ) from error


def _spelt_out(own: Specialist, dialect: Capabilities) -> Specialist:
    """Returns the pair's harness for a model that was never trained under it."""
    rule, prompt, most = own.constraint, own.prompt, own.sampling.max_tokens or 0
    if rule.kind == "labels" and rule.labels:
        prompt += "\n\nAnswer with exactly one of these, and nothing else:\n" + "\n".join(
            rule.labels
        )
    elif rule.kind == "json":
        prompt += f"\n\nAnswer with JSON alone, in this schema: {spell_json(rule.json_schema)}"
    if dialect.grammars:
        sampling = Sampling(temperature=0, max_tokens=max(most, _ROOM_HERE))
    else:
        sampling = Sampling(max_tokens=max(most, _ROOM_ON_AN_ENDPOINT))
    changes = {
        "prompt": prompt.strip(),
        "listing": "schemas",
        "spelling": "native",
        "sampling": sampling,
        "thinking_tokens": None,
        "constraint": rule.model_copy(update={"shortlist": 0}),
    }
    return own.model_copy(update=changes)


class CappedExecutor(ExecutorWrapper):
    """Sets aside the most tokens that a prompt can take before it is sent, as `max_spend` does.

    Once a prompt cannot fit, or the endpoint's own cap is reached, every prompt has an outage.
    """

    def __init__(self, executor: Executor, spending: Spending, cap: int) -> None:
        super().__init__(executor)
        self._spending, self._cap = spending, cap
        self._tickets = itertools.count()
        self._waiting: dict[int, Prompt] = {}
        self._sent: dict[int, tuple[int, int]] = {}
        """By the executor's own ticket: ours, and the tokens that were set aside."""
        self.refusal = ""
        """Which cap was reached, if any."""

    def submit(self, prompt: Prompt) -> int:
        self._waiting[ticket := next(self._tickets)] = prompt
        return ticket

    def advance(self) -> Sequence[tuple[int, Step | OutageError]]:
        self._send_what_fits()
        if self.refusal:
            tickets = [*self._waiting, *(ticket for ticket, _ in self._sent.values())]
            for ticket in tickets:
                self.cancel(ticket)
            return [(ticket, OutageError(self.refusal)) for ticket in tickets]
        try:
            finished = self.executor.advance()
        except ReplyError as error:
            if not isinstance(error.__cause__, CapReachedError):
                error.ticket = self._sent[error.ticket][0]
                raise
            self._settle(error.ticket, 0)
            self.refusal = str(error)
            return []
        for inner, step in finished:
            if isinstance(step, Step) and step.prompt_tokens:  # An unknown cost stays charged.
                self._settle(inner, step.tokens)
        return [(self._sent.pop(inner)[0], step) for inner, step in finished]

    def cancel(self, ticket: int) -> None:
        self._waiting.pop(ticket, None)
        for inner in [inner for inner, (ours, _) in self._sent.items() if ours == ticket]:
            self.executor.cancel(inner)
            del self._sent[inner]

    def expect_requests(self, count: int) -> None:
        pass  # The run's estimate has said what it may cost, and its batches are small.

    def _send_what_fits(self) -> None:
        for ticket, prompt in list(self._waiting.items()) if not self.refusal else ():
            held = _most_tokens(prompt, self.dialect)
            if self._spending.add(held / _MILLION, within=self._cap / _MILLION):
                self._sent[self.executor.submit(self._waiting.pop(ticket))] = ticket, held
                continue
            if not self._sent:  # Otherwise those give back what they do not use.
                self.refusal = (
                    f"{self._spending.spent() * _MILLION:,.0f} of its {self._cap:,} tokens are "
                    f"spent, and the next request could take {held:,}. To go on, raise "
                    f"teacher_tokens under [improve] in {CONFIG}."
                )
            return

    def _settle(self, inner: int, tokens: int) -> None:
        self._spending.add((tokens - self._sent[inner][1]) / _MILLION)


def _most_tokens(prompt: Prompt, dialect: Capabilities) -> int:
    read = canonical([part.to_json() for part in (*prompt.messages, *prompt.tools)])
    thinking = THINKING_TOKENS * (dialect.thinking == "always")
    return len(read) + _TEMPLATE_TOKENS + thinking + (prompt.sampling.max_tokens or 0)
