"""Keeps a run with `--pasteable` from building on anything that the application does not have."""

from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import Pairs
from pawl.store.events import CommitEvent, ImportEvent

_PASTEABLE = {"prompt", "template", "prompts"}


def differs_only_in_prompts(pairs: Pairs, one: str, other: str) -> bool:
    return _other_parts(pairs, one) == _other_parts(pairs, other)


def check_start(runtime: Runtime, pair: str) -> None:
    """Refuses a pair that has more than prompts from the loop, since its scores rest on that.

    What `g0` had, and what a person has committed or imported since, is the application's own.
    """
    history, pairs = runtime.store.history, runtime.pairs
    parts, first = _other_parts(pairs, pair), _other_parts(pairs, history.first_pair())
    learnt = {key for key, value in parts.items() if first.get(key) != value}
    for event in history.events(CommitEvent, ImportEvent) if learnt else ():
        before, after = (_other_parts(pairs, each) for each in (event.from_, event.pair))
        learnt -= {key for key in learnt if before.get(key) != after.get(key) == parts[key]}
    if learnt:
        names = ", ".join(sorted({name for _, name in learnt}))
        raise InputError(
            f"the pair {short(pair)} has learnt what cannot be pasted into an application "
            f"({names}), so a prompt that helps it might not help there",
            mend="Go back with `pawl rollback g0`, or leave out --pasteable.",
        )
    if kinds := sorted({s.constraint.kind for s in pairs.harness(pair).specialists} - {"none"}):
        runtime.progress.note(
            f"The pair's answers are held to a constraint ({', '.join(kinds)}), and stay so. If "
            "your application has none, remove it from harness/hcp.toml and run `pawl commit`."
        )


def _other_parts(pairs: Pairs, pair: str) -> dict[tuple[str, str], object]:
    """Returns all of each specialist but its prompts, by specialist and part."""
    adapters, parts = pairs.get(pair).adapters, dict[tuple[str, str], object]()
    for each in pairs.harness(pair).specialists:
        own = {name: value for name, value in each if name not in _PASTEABLE}
        own["weights"] = adapters.get(each.name)
        parts |= {(each.name, name): value for name, value in own.items()}
    return parts
