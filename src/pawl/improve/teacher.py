"""Has a teacher, another model, attempt the practice tasks that the pair has not solved."""

from collections.abc import Iterator, Sequence

from pawl.core.episodes import Episode, Event, Step
from pawl.core.harness import Specialist
from pawl.core.messages import assistant
from pawl.core.tasks import Task
from pawl.improve.budget import Deadline
from pawl.improve.context import Teacher
from pawl.improve.first_harness import unwritable
from pawl.improve.records import Attempt, Attempted, Discovered
from pawl.improve.state import SpecialistRun

TEACHER_SHARE = 0.2
"""The largest share of the budget that the teacher takes. Training has that much less."""
# Nothing is known of the teacher's pace before its first batch.
_NARROWEST, _WIDEST = 2, 32
_HOPELESS_AFTER = 24


def with_teacher(run: SpecialistRun, discovered: Discovered, own: Attempted) -> Attempted:
    """Returns the pair's `own` attempts, followed by one of the teacher's at each unsolved task."""
    teacher = run.ctx.teacher
    if teacher is None or not (tasks := _unsolved(run, discovered, own)):
        return own
    made = list(_attempts(run, teacher, tasks, run.budget.share(TEACHER_SHARE)))
    if why := teacher.stopped():
        run.ctx.progress.note(why)
    return own.model_copy(update={"attempts": (*own.attempts, *made)})


def _unsolved(run: SpecialistRun, discovered: Discovered, own: Attempted) -> list[Task]:
    """Lists the tasks that the pair failed and, if that is most, those that it did not reach."""
    practice = run.ctx.practice
    tried = dict.fromkeys(a.task for a in own.attempts if a.score is not None and not a.signal)
    passed = {attempt.task for attempt in own.attempts if attempt.passed}
    names = tried | dict.fromkeys(discovered.queue if 2 * len(passed) < len(tried) else ())
    known = {*passed, *run.experience.solutions(), *practice.demonstrations}
    tasks = (practice.tasks[name] for name in names if name not in known)
    return [task for task in tasks if not task.references]


def _attempts(
    run: SpecialistRun, teacher: Teacher, tasks: Sequence[Task], deadline: Deadline
) -> Iterator[Attempt]:
    """Attempts the tasks in batches that grow, until the deadline or the teacher's cap."""
    pair, specialist = run.attempting, run.ctx.specialist(run.attempting)
    if teacher.stopped() or not deadline.left:
        return
    runner = teacher.runner(pair)
    practice, executor = run.ctx.practice.through(runner), runner.executor.identity.digest()
    waiting = [task for task in tasks if (task.id, executor) not in run.experience.sent_to_teacher]
    width, cost, tried, solved = _NARROWEST, deadline.pace, 0, 0
    while count := int(min(width, len(waiting), deadline.room(cost))):
        batch, waiting, before = waiting[:count], waiting[count:], deadline.meter()
        doing = f"The teacher attempts ({solved:,} of {tried:,} tasks solved)"
        for task, attempt in zip(batch, practice.attempt(pair, batch, doing), strict=True):
            if attempt.score is not None or not teacher.stopped():
                yield (made := _as_demonstration(task, attempt, specialist))
                tried, solved = tried + 1, solved + made.passed
        if teacher.stopped() or (tried >= _HOPELESS_AFTER and not solved):
            return
        width = min(2 * width, _WIDEST if solved else _HOPELESS_AFTER - tried)
        cost = max(deadline.pace, (deadline.meter() - before) / count)


def _as_demonstration(task: Task, attempt: Attempt, specialist: Specialist) -> Attempt:
    """Keeps what the teacher did. Its tokens, thinking and spelling of calls are not the pair's."""
    episode, passed = _without_text(attempt.episode), attempt.passed
    if passed and not episode.tools:  # An endpoint obeys no constraint.
        passed = not unwritable(
            specialist, [task.model_copy(update={"references": (episode.answer,)})]
        )
    return Attempt(episode=episode, score=attempt.score, passed=passed, teacher=True)


def _without_text(episode: Episode) -> Episode:
    """Returns the episode with steps that hold no text, so that training writes each reply anew."""
    steps: list[Step] = []
    events: list[Event] = []
    for event, is_first in _one_call_at_a_time(episode.events):
        if event.message is not None:
            step = _blank(episode.steps[event.step]) if is_first else Step(text="")
            changes = {"message": event.message.bare(), "step": len(steps)}
            event = event.model_copy(update=changes)
            steps.append(step)
        events.append(event)
    steps = steps or [*map(_blank, episode.steps)]
    parts = {"steps": tuple(steps), "events": tuple(events), "answer": episode.answer.bare()}
    return episode.model_copy(update=parts)


def _one_call_at_a_time(events: Sequence[Event]) -> Iterator[tuple[Event, bool]]:
    """Gives each call that was run a reply of its own, which any constraint on calls allows.

    It yields each event, and whether it is the first of those that its reply became. A call that
    was invalid or refused did nothing, and is left out.
    """
    if any(event.depth or event.from_code for event in events):
        yield from ((event, True) for event in events)
        return
    answered = {event.call.id for event in events if event.call}
    reply, is_first = Event(kind="reply"), True
    for event in events:
        if event.message and event.message.calls and event.message.calls[0].id in answered:
            reply, is_first = event, True
        elif event.call is None:
            yield event, True
        elif event.outcome not in ("invalid", "refused"):
            yield reply.model_copy(update={"message": assistant(calls=(event.call,))}), is_first
            yield event, False
            is_first = False


def _blank(step: Step) -> Step:
    return Step(
        text="",
        finish=step.finish,
        prompt_tokens=step.prompt_tokens,
        reply_tokens=step.tokens - step.prompt_tokens,
        valid=step.valid,
    )
