"""Episodes that no model wrote: a scenario's solution, a transcript, or any fixed replies."""

from collections.abc import Callable, Iterator, Sequence

from pawl.agent.loop import shortened
from pawl.agent.schemas import argument_error
from pawl.agent.tools.actions import solution_replies
from pawl.agent.tools.toolbox import ToolPolicy, unknown
from pawl.core.awaiting import awaited
from pawl.core.episodes import Ending, Episode, Event, Step
from pawl.core.errors import OutageError
from pawl.core.harness import TurnLimits
from pawl.core.messages import Call, Message, Tool, answered, assistant, valid_text
from pawl.core.scenarios import fault
from pawl.core.tasks import Environment, Scenario, Task
from pawl.rollout.episode import ScoredEpisode, opened, score_of, users_code

LAST_WORDS = "Done."
"""What the agent says where its replies run out and the episode has not ended."""
_LIMITS = TurnLimits()
_SAMPLED = 16


def play_solution(environment: Environment, task: Task) -> ScoredEpisode:
    """Plays a task's `solution()`, on another scenario than the one that gave it."""
    with opened(lambda _: environment, task) as scenario:
        tools = _policy(scenario).tools
        with users_code("to give its solution"):
            replies = solution_replies(scenario, tools)
    played = play_replies(environment, task, replies, retries=True)
    if played.score:  # Where rewards can be negative, even to do nothing scores.
        _refuse_unplayed(scenario, replies, played)
    return played


def _refuse_unplayed(scenario: Scenario, replies: Sequence[Message], played: ScoredEpisode) -> None:
    """Raises if a solution has a call that was refused, or goes on after its last turn."""
    episode = played.episode
    if refused := next((e.call for e in episode.events if e.outcome == "invalid"), None):
        what = f"gave {assistant(calls=(refused,)).text():.200}, which is not valid at that step"
        raise fault(scenario, "solution", what, "Make it agree with valid_actions().")
    retried = sum(event.outcome == "fault" for event in episode.events)
    left = replies[len(episode.steps) - retried :]
    # Words that a user no longer waits for do no harm where the score is whole.
    if episode.ending == "answered" and any(each.calls or played.score != 1 for each in left):
        what = f"goes on after the words {episode.answer.content!r:.80}, which end the episode"
        mend = 'A text is said to the user. Give an action as {"name": ..., "arguments": {...}}.'
        raise fault(scenario, "solution", what, mend)


def play_replies(
    environment: Environment,
    task: Task,
    replies: Sequence[Message],
    *,
    retries: bool = False,
    at_end: Callable[[Scenario], None] = lambda scenario: None,
) -> ScoredEpisode:
    """Plays these replies on a fresh scenario, and scores the episode.

    With `retries`, a call that one of the scenario's `faults` failed is made again. A user whom a
    model would play says nothing. `at_end` is shown the scenario before it is scored.
    """
    events: list[Event] = []
    ending: Ending = "answered"
    tools: tuple[Tool, ...] = ()
    answer = assistant()
    try:
        with opened(lambda _: environment, task) as scenario:
            policy = _policy(scenario)
            tools = policy.tools
            events += _play(scenario, policy, list(replies), retries)
            if events and (last := events[-1].message):
                answer = last
            else:
                ending = "done"
            at_end(scenario)
            score = score_of(scenario, answer)
    except OutageError as error:
        return ScoredEpisode(_episode(task, events, answer, "outage", tools), outage=str(error))
    return ScoredEpisode(_episode(task, events, answer, ending, tools), score)


def from_transcript(task: Task, tools: Sequence[Tool]) -> Episode:
    """Returns a task's transcript as an episode, in an environment that has these tools."""
    events: list[Event] = []
    waiting: list[Call] = []
    for message in task.transcript:
        if message.role == "assistant":
            events.append(Event(kind="reply", message=message.bare()))
            waiting = list(message.calls)
        elif message.role == "user":
            events.append(Event(kind="user", text=message.content))
        elif message.role == "tool" and (call := answered(waiting, message)):
            events.append(Event(kind="call", call=call, text=message.content))
    last = task.transcript[-1]
    answer = last.bare() if last.role == "assistant" and not last.calls else assistant()
    return _episode(task, events, answer, "answered", tools)


def tools_of(environment: Environment, task: Task) -> tuple[Tool, ...]:
    """Returns the tools that a task's scenario has."""
    with opened(lambda _: environment, task) as scenario:
        return _policy(scenario).tools


def tool_lists(
    environments: Callable[[str], Environment], tasks: Sequence[Task]
) -> list[tuple[Tool, ...]]:
    """Returns the tools of the first few scenarios, since they may differ from task to task."""
    drawn = [(task, task.instance) for task in tasks if task.instance][:_SAMPLED]
    return [tools_of(environments(instance.environment), task) for task, instance in drawn]


def _policy(scenario: Scenario) -> ToolPolicy:
    policy = ToolPolicy("practise")
    policy.enter(scenario, users_code)
    return policy


def _play(
    scenario: Scenario, policy: ToolPolicy, replies: list[Message], retries: bool
) -> Iterator[Event]:
    steps, turns = 0, 1
    while not policy.is_done:
        reply, steps = replies.pop(0) if replies else assistant(LAST_WORDS), steps + 1
        calls = tuple(
            call.model_copy(update={"id": f"s{steps:04}c{n:03}", "extra": None})
            for n, call in enumerate(reply.calls)
        )
        yield Event(kind="reply", message=assistant(reply.content, calls))
        for call in calls:
            if not policy.is_done:
                yield (event := _call(policy, call))
                if retries and event.outcome == "fault":
                    replies.insert(0, reply)
        if calls:
            continue
        if turns >= scenario.turns or scenario.persona:
            if replies and scenario.persona:
                continue
            return
        with users_code("to reply"):
            said = awaited(scenario.reply(reply.content))
        if not said or policy.is_done:
            return
        turns += 1
        yield Event(kind="user", text=valid_text(str(said)))


def _call(policy: ToolPolicy, call: Call) -> Event:
    tool = next((tool for tool in policy.tools if tool.name == call.name), None)
    valid = policy.valid_actions()
    error = unknown(call).text if tool is None else argument_error(call, tool)
    error = "That is not valid now." if valid and not valid.allows(call) else error
    if error:
        return Event(kind="call", call=call, text=f"Error: {error}", outcome="invalid")
    simulated = policy.simulate(call, (), _LIMITS.call_seconds)
    assert simulated is not None
    result, outcome = simulated
    text = valid_text(f"Error: {result.text}" if result.error else result.text)
    return Event(kind="call", call=call, text=shortened(text, _LIMITS.output), outcome=outcome)


def _episode(
    task: Task, events: Sequence[Event], answer: Message, ending: Ending, tools: Sequence[Tool]
) -> Episode:
    numbered: list[Event] = []
    steps = 0
    for event in events:
        numbered.append(event.model_copy(update={"step": steps}) if event.message else event)
        steps += event.message is not None
    return Episode(
        pair="",
        task=task.id,
        seed=0,
        executor="",
        specialist="",
        steps=(Step(text=""),) * steps,
        answer=answer,
        events=tuple(numbered),
        ending=ending,
        tools=tuple(tools),
    )
