"""Plays one episode of a task, with its environment, its simulated user or its recorded tools.

The last functions turn a log's single decisions into whole turns that can be replayed.
"""

import math
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pawl.agent.loop import EpisodeOptions
from pawl.agent.routing.router import Route
from pawl.agent.scheduler import Work
from pawl.agent.session import Mixture, RoutedRequest, Session
from pawl.agent.tools.toolbox import Mode, Toolbox, ToolPolicy
from pawl.core.awaiting import awaited
from pawl.core.digests import digest, short
from pawl.core.episodes import Ending, Episode, Event
from pawl.core.errors import OutageError, PawlError
from pawl.core.executors import ALL_SAMPLING, Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import Call, Message, answered, assistant, user, valid_text
from pawl.core.model_output import split_thinking
from pawl.core.scenarios import ROUNDING, ends_itself, fault
from pawl.core.tasks import UNCHECKED, Environment, Recording, Scenario, Task
from pawl.core.users import Memory
from pawl.tasks.user_code import UserCodeStopped, as_number, is_library, time_limit

_ENVIRONMENT_SECONDS = 120
"""Seconds for one call of a scenario's method, such as `score` or `reply`. A slower episode gets no
score."""
_DONE = "DONE"
_USER = "You are the user, talking to an assistant. Reply briefly. When you need no more, say {}."
_USER_SAMPLING = Sampling(temperature=0, max_tokens=80)


@dataclass(frozen=True)
class ScoredEpisode:
    """An episode with its score, and the time that it took."""

    episode: Episode
    score: float | None = None
    """None after an `outage`, where it `diverged`, and until a checker has been asked."""
    seconds: float = 0
    """This episode's share of the time that its batch took, when it was first run."""
    outage: str = ""
    refused: bool = False
    """Whether the outage is an endpoint's refusal of this very request."""
    cached: bool = field(default=False, compare=False)
    """Whether it was read back, and not played."""

    @property
    def diverged(self) -> bool:
        """Whether it made a call that has no recorded result. That is neither right nor wrong."""
        return self.episode.ending == "diverged"


@dataclass(frozen=True)
class Rollout:
    """Plays a pair's episodes. It scores only what a checker cannot see, such as a final state."""

    pair: str
    executor: str
    mixture: Mixture
    toolbox: Toolbox
    environments: Callable[[str], Environment]
    probing: bool = False
    """If true, no tool or environment is run, and the first call is the answer. Hooks still run."""

    def works(
        self, tasks: Sequence[Task], options: Sequence[EpisodeOptions]
    ) -> list[Work[ScoredEpisode]]:
        """Returns a coroutine for each task's episode. The tasks are routed as one batch."""
        routed = self.mixture.route([task.request for task in tasks], options[0].pin)
        return [self._play(*each) for each in zip(tasks, routed, options, strict=True)]

    def _play(
        self, task: Task, routed: RoutedRequest, options: EpisodeOptions
    ) -> Work[ScoredEpisode]:
        policy = ToolPolicy(mode_of(task), self.toolbox, recorded=task.recorded)
        if self.probing:
            policy = ToolPolicy("decide", self.toolbox)
        session = Session(self.mixture, policy, _with_memories(options, task))
        scenario, score, outage, refused = None, None, "", False
        try:
            with ExitStack() as stack:
                if task.instance and not self.probing:
                    policy.enter(
                        scenario := stack.enter_context(opened(self.environments, task)), users_code
                    )
                stack.callback(session.close)
                routed = yield from session.prepare(task.request, routed)
                answer = yield from session.start(routed)
                if scenario is not None:
                    answer = yield from converse(session, policy, scenario, task, answer)
                    # A game's score is in its state, so what was won before a limit is kept.
                    if session.loop.ending == "answered" or ends_itself(scenario):
                        score = score_of(scenario, answer)
                elif session.loop.ending == "answered" and skips_a_tool(task, session.events):
                    score = 0.0
        except OutageError as error:
            answer, outage, refused = assistant(), str(error) or "an outage", error.is_refusal
        episode = self._episode(task, routed.route, session, answer, outage)
        return ScoredEpisode(episode, score, outage=outage, refused=refused)

    def _episode(
        self, task: Task, route: Route, session: Session, answer: Message, outage: str
    ) -> Episode:
        events, loop = tuple(session.events), session.loop if session.started else None
        only = events[0].message if len(events) == 1 else None
        return Episode(
            pair=self.pair,
            task=task.id,
            seed=session.options.seed,
            executor=self.executor,
            specialist=route.specialist,
            route=route.why,
            steps=tuple(session.steps),
            answer=answer,
            events=() if only and only.bare() == answer else events,
            ending="outage" if outage or not loop else loop.ending,
            tools=loop.tools if loop else (),
            followed=loop.agent.library.followed(events, loop.main.tools, answer) if loop else (),
        )


@contextmanager
def opened(environments: Callable[[str], Environment], task: Task) -> Iterator[Scenario]:
    """Builds a task's scenario afresh, and closes it afterwards."""
    assert task.instance is not None
    scenario = environments(task.instance.environment).open(task)
    try:
        yield scenario
    finally:
        with users_code("to close"):
            awaited(scenario.close())


def without_token_ids(episode: Episode) -> Episode:
    """Returns the episode with counts in place of its tokens, which are most of its size."""
    none = {"token_ids": (), "logprobs": (), "rivals": (), "valid": None}
    steps = tuple(
        step.model_copy(update=none | {"reply_tokens": step.tokens - step.prompt_tokens})
        for step in episode.steps
    )
    return episode.model_copy(update={"steps": steps})


def mode_of(task: Task) -> Mode:
    """Chooses how a task's tools run. A task from a log is one decision: its call is not run."""
    if task.instance or task.recorded is not None:
        return "practise"
    logged = task.conversation or any(m.calls for m in (*task.request.messages, *task.references))
    return "decide" if logged else "practise"


def _with_memories(options: EpisodeOptions, task: Task) -> EpisodeOptions:
    if not task.memories:
        return options
    stated = (Memory(id=short(digest(text)), text=text) for text in task.memories)
    memories = (*options.snapshot.memories, *stated)
    return replace(options, snapshot=options.snapshot.model_copy(update={"memories": memories}))


class Assistant(Protocol):
    """The other side of a scenario's conversation: Pawl's own loop, or the user's application."""

    @property
    def ending(self) -> Ending: ...

    @property
    def seed(self) -> int: ...

    def reply(self, said: str) -> Work[Message]: ...


def converse(
    session: Assistant, policy: ToolPolicy, scenario: Scenario, task: Task, answer: Message
) -> Work[Message]:
    """Plays the user's side of a scenario, by its script or by a model, until it ends."""
    told = Message(role="system", content=f"{scenario.persona}\n\n{_USER.format(_DONE)}")
    # To the model that plays the user, the roles are the other way round.
    heard = [told, user("How can I help?")]
    turned: dict[str, Callable[[str], Message]] = {"user": assistant, "assistant": user}
    for message in (m for m in task.request.messages if m.role in turned and not m.calls):
        heard.append(turned[message.role](message.content))
    seed = session.seed
    for turn in range(1, scenario.turns):
        if session.ending != "answered":
            break
        if scenario.persona:
            heard.append(user(answer.text()))
            prompt = Prompt(tuple(heard), _USER_SAMPLING, seed=seed + turn, adjustable=ALL_SAMPLING)
            step = (yield prompt).value
            if step.finish == "context":
                raise OutageError("the conversation is too long for the model that plays the user")
            text = split_thinking(step.text).answer.strip()
            said = None if _DONE in text else text
            heard.append(assistant(text))
        else:
            with users_code("to reply"):
                said = awaited(scenario.reply(answer.content))
        if not said or policy.is_done:  # A further turn would leave no last words to score.
            break
        answer = yield from session.reply(valid_text(str(said)))
    return answer


def score_alone(environment: Environment, task: Task, answer: Message) -> float | None:
    """Scores an answer on a fresh scenario. None if its score rests on more than the answer."""
    assert task.instance is not None
    if task.instance.state:
        return None
    with opened(lambda _: environment, task) as scenario:
        try:
            return None if scenario.tools else score_of(scenario, answer)
        except OutageError:
            return None


def score_of(scenario: Scenario, answer: Message) -> float:
    """Returns the scenario's score for its state and the agent's last words, from 0 to 1."""
    with users_code("to score"):
        given = awaited(scenario.score(answer.content))
    low, high = scenario.reward_range
    # False would be half marks in a range from -1 to 1.
    number = as_number(given, truth_values=(low, high) == (0, 1))
    score = math.nan if number is None else (number - low) / (high - low)
    for end in (0.0, 1.0):
        if abs(score - end) <= ROUNDING:
            return end
    if not 0 < score < 1:
        mend = f"Return a number from {low:g} to {high:g}, or set reward_range = (worst, best)."
        raise fault(scenario, "score", f"gave {given!r:.80}", mend)
    return float(score)


@contextmanager
def users_code(doing: str, seconds: float = _ENVIRONMENT_SECONDS) -> Iterator[None]:
    """Runs an environment's code under a time limit. Its failure is an outage, not a zero."""
    try:
        with time_limit(seconds), redirect_stdout(sys.stderr):
            yield
    except PawlError:
        raise
    except (Exception, SystemExit, UserCodeStopped) as error:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        own = (each for each in frames if not is_library(Path(each.filename)))
        where = next((f" ({Path(each.filename).name}, line {each.lineno})" for each in own), "")
        raise OutageError(f"the environment failed {doing}: {error!r:.300}{where}") from error


def whole_turns(tasks: Sequence[Task]) -> list[Task]:
    """Makes a task of each logged answer in words, which replays its turn's tool results."""
    turns = []
    for task in tasks:
        messages = task.request.messages
        said = [n for n, message in enumerate(messages) if message.role == "user"]
        if task.instance or not said or any(reference.calls for reference in task.references):
            continue
        request = task.request.model_copy(update={"messages": messages[: said[-1] + 1]})
        recorded = _recordings(messages[said[-1] + 1 :])
        turns.append(task.model_copy(update={"request": request, "recorded": recorded}))
    return turns


def with_replays(practice: Sequence[Task]) -> list[Task]:
    """Returns the logged decisions, followed by each whole turn that called a tool.

    A whole turn's reference is hidden, or the model would learn to answer without the calls.
    """
    turns = (t for t in whole_turns(practice) if t.recorded and t.checker != UNCHECKED)
    return [*practice, *(turn.model_copy(update={"taught": False}) for turn in turns)]


def skips_a_tool(task: Task, events: Sequence[Event]) -> bool:
    """Whether the log used a tool that the episode did not. "Refunded" is then only a claim."""
    used = {event.call.name for event in events if event.call and event.worked}
    return any(recording.call.name not in used for recording in task.recorded or ())


def _recordings(messages: Sequence[Message]) -> tuple[Recording, ...]:
    waiting: list[Call] = []
    found = []
    for message in messages:
        if message.role == "assistant":
            waiting = list(message.calls)
        elif message.role == "tool" and (call := answered(waiting, message)):
            found.append(Recording(call=call, result=message.content))
    return tuple(found)
