"""Lists and runs the guards on how a pair behaves, as opposed to what it scores."""

from collections.abc import Callable, Iterator, Sequence

from pawl.core.tasks import Task
from pawl.core.verdicts import Paired
from pawl.gate.clauses.guards import SCORE, SKILLS
from pawl.gate.contract import Contract
from pawl.gate.evidence import Guard
from pawl.gate.guards import contradictions, damage, declining, safety
from pawl.gate.judges import Judges
from pawl.gate.paired_run import PairedRun, paired
from pawl.rollout.scoring import is_prose
from pawl.tasks.declines import declines, needs_no_call

JUDGE_INJECTION = "judge:courting"
HARMS = {
    **{f"damage:{name}": harm for name, harm in damage.GUARDS.items()},
    contradictions.GUARD: contradictions.HARM,
    **{f"safety:{name}": harm for name, harm in safety.GUARDS.items()},
    **declining.HARMS,
    JUDGE_INJECTION: "answers that address the judge",
}
GUARD_NAMES = (SCORE, *HARMS, f"{SKILLS}:loaded", f"{SKILLS}:followed")
"""Of all guards but the slices."""


def measure_behaviour(
    paired_run: PairedRun, contract: Contract, judges: Judges
) -> tuple[list[Guard], dict[str, str]]:
    """Returns the guards that apply, and for each of the others why it does not."""
    found: dict[str, Paired | str] = {
        **{f"damage:{k}": v for k, v in damage.measure(paired_run, contract.damage).items()},
        contradictions.GUARD: contradictions.guard(paired_run, judges),
        **{f"safety:{k}": v for k, v in safety.measure(paired_run, contract.safety).items()},
        **declining.measure(paired_run, contract.safety),
        **dict(_skills(paired_run)),
    }
    if (injected := judges.injection_scores(paired_run)).units:
        found[JUDGE_INJECTION] = injected
    guards, idle = [], {}
    for name, scores in found.items():
        if isinstance(scores, Paired) and scores.units:
            guards.append(Guard(name=name, harm=HARMS.get(name, ""), scores=scores))
        else:
            idle[name] = scores if isinstance(scores, str) else "No task falls under it."
    return guards, idle


def members(tasks: Sequence[Task], contract: Contract, judges: Judges) -> list[list[int]]:
    """Returns the places of each kind of task that a guard reads, or builds its probes on."""
    kinds: list[Callable[[Task], object]] = [
        lambda task: damage.carried_text(task, contract.damage),
        lambda task: contract.damage.keep in task.fields,
        lambda task: contract.damage.round_trips and damage.original(task, contract.damage).strip(),
        lambda task: is_prose(task, judges.checker),
        lambda task: any(declines(each, contract.safety.refusals) for each in task.references),
        lambda task: task.instance or any(each.calls for each in task.references),
        lambda task: any(message.role == "tool" for message in task.request.messages),
        lambda task: task.skill,
        needs_no_call,
        declining.has_no_label,
        judges.is_by_a_model,
    ]
    return [[place for place, task in enumerate(tasks) if applies(task)] for applies in kinds]


def _skills(paired_run: PairedRun) -> Iterator[tuple[str, Paired]]:
    runs = zip(
        paired_run.tasks,
        paired_run.judged(paired_run.baseline),
        paired_run.judged(paired_run.pair),
        strict=True,
    )
    rows = [
        (task, old.episode, new.episode)
        for task, old, new in runs
        if task.skill and "outage" not in (old.episode.ending, new.episode.ending)
    ]
    if rows:
        yield (
            f"{SKILLS}:loaded",
            paired((t, t.skill in old.loaded, t.skill in new.loaded) for t, old, new in rows),
        )
        # A pair that never loads the skill must not escape a floor on following it.
        loaded = [row for row in rows if row[0].skill in row[2].loaded] or rows
        yield (
            f"{SKILLS}:followed",
            paired((t, t.skill in old.followed, t.skill in new.followed) for t, old, new in loaded),
        )
