"""Decides the contract's clauses from the evidence alone, so that `verify` can do it again.

A clause is a function that returns a `Clause`. One that needs no task to be run is listed in
`conditions`, and any other in `measured`.
"""

from collections.abc import Iterator

from pawl.backends.endpoint.spending import money
from pawl.core.digests import short
from pawl.core.executors import ExecutorIdentity
from pawl.core.verdicts import Clause, overall
from pawl.gate import routing
from pawl.gate.clauses import gains, guards, judge, large_losses, margin, wins
from pawl.gate.contract import ANY, Contract
from pawl.gate.evidence import BEATS_LIVE, Cost, Evidence, Facts

APPROVAL = "approval"


def decide(evidence: Evidence, contract: Contract) -> tuple[Clause, ...]:
    """Returns every clause of the contract for this evidence."""
    facts, clauses = evidence.facts, measured(evidence, contract)
    if facts is None:
        return tuple(clauses)
    clauses += [*conditions(evidence, facts, contract), approval(evidence, facts, contract)]
    if overall(clauses) == "invalid":
        # An invalid look is as a rule free, so it must tell nothing of the scores.
        clauses = [c for c in clauses if c.verdict == "invalid" or c.rule == "fact"]
    return tuple(clauses)


def measured(evidence: Evidence, contract: Contract) -> list[Clause]:
    """Returns the clauses that rest on running the tasks."""
    evidence = wins.marked(evidence)
    clauses = list(gains.clauses(evidence, contract))
    if (findings := evidence.findings) is not None:
        clauses += guards.clauses(evidence, findings, contract)
        clauses += large_losses.class_clauses(evidence, findings)
        clauses += gains.without_gaming(evidence, findings, contract)
        if findings.loopholes:
            clauses.append(gains.loopholes(findings.loopholes))
        # A canary's ratings decide, and not likeness.
        if findings.prose and evidence.question.purpose != "canary":
            clauses.append(large_losses.meaning(findings.prose, evidence, contract.max_unscored))
        if evidence.question.noise:
            clauses.append(margin.clause(evidence.question.noise, evidence, findings))
        clauses.append(cost(findings.costs[evidence.question.pair], contract))
    return clauses


def conditions(evidence: Evidence, facts: Facts, contract: Contract) -> list[Clause]:
    """Returns the clauses that must hold before any sealed task is run."""
    question = evidence.question
    return [
        *([judge.clause(facts.standing, contract.judges)] if question.scored else []),
        leaks(facts, contract),
        *([routing.clause(facts.taken, contract.routing)] if facts.taken else []),
        executor(evidence, facts, contract),
        scope(facts, contract, fast=question.purpose == "fast"),
    ]


def is_proven(clauses: tuple[Clause, ...]) -> bool:
    """Returns whether every clause holds, leaving a person's approval aside."""
    return all(clause.verdict == "pass" for clause in clauses if clause.name != APPROVAL)


def is_safe(clauses: tuple[Clause, ...]) -> bool:
    """Returns whether every clause holds but the gain, which may be unproven."""
    unproven = (BEATS_LIVE, "inconclusive")
    return all(c.verdict == "pass" or (c.name, c.verdict) == unproven for c in clauses)


def keeps_share(evidence: Evidence, clauses: tuple[Clause, ...]) -> bool:
    """Returns whether a look counts as a pass for the error budget.

    A pass of an easier question than the contract's own, such as a margin, does not.
    """
    question = evidence.question
    return is_proven(clauses) and question.margin is None and BEATS_LIVE in question.rivals


def is_own_fault(evidence: Evidence, contract: Contract) -> bool:
    """Returns whether the candidate alone went unscored, which reveals something of the tasks."""
    findings = evidence.findings
    contests = findings.contests.values() if findings and not findings.drifted else ()
    return any(
        sum(old is not None and new is None for old, new in zip(c.before, c.after, strict=True))
        > contract.max_unscored * len(c.units)
        for c in contests
    )


def scope(facts: Facts, contract: Contract, *, fast: bool = False) -> Clause:
    """Fails a candidate that changes a part which the contract does not allow."""
    allowed = contract.may_change
    if fast:
        allowed = tuple(p for p in contract.fast.may_change if ANY in allowed or p in allowed)
    if outside := [part for part in facts.changed if ANY not in allowed and part not in allowed]:
        reason = f"It changes {', '.join(outside)}, which may_change does not allow."
        return Clause(name="scope", verdict="fail", reason=reason)
    changed = ", ".join(facts.changed) or "no part of the pair"
    return Clause(name="scope", verdict="pass", reason=f"It changes {changed}.")


def executor(evidence: Evidence, facts: Facts, contract: Contract) -> Clause:
    """Invalidates a comparison whose executors changed, or differ from what the contract fixes."""
    fault = next(_executor_faults(evidence, facts, contract), "")
    ours, theirs = (
        facts.executors[p] for p in (evidence.question.pair, evidence.question.baseline)
    )
    reason = f"{_named(ours)}."
    if ours != theirs:
        reason += f" The baseline runs on another executor, its own: {_named(theirs)}."
    return Clause(name="executor", verdict="invalid" if fault else "pass", reason=fault or reason)


def leaks(facts: Facts, contract: Contract) -> Clause:
    """Fails a candidate that contains too many of the sealed tasks."""
    allowed = contract.tasks.max_leaked
    reason = f"None of {facts.searched:,} tasks appears in its training data or its harness."
    if facts.leaked:
        reason = (
            f"{facts.leaked:,} of {facts.searched:,} tasks appear in its training data or its "
            f"harness, and were dropped. The limit is {allowed:.1%}."
        )
    broken = facts.leaked > allowed * facts.searched or 0 < facts.leaked == facts.searched
    return Clause(name="leaks", verdict="fail" if broken else "pass", reason=reason)


def cost(spent: Cost, contract: Contract) -> Clause:
    """Fails a candidate that takes more tokens, steps or time than the contract allows."""
    rules = contract.cost
    limits = {"tokens": rules.max_tokens, "steps": rules.max_steps, "seconds": rules.max_seconds}
    reason = f"A task takes {spent.tokens:,.0f} tokens, {spent.steps:.1f} steps and "
    reason += f"{spent.seconds:.2f} s."
    if spent.money is not None:
        reason += f" 1,000 tasks cost {money(1000 * spent.money)}."
    if not any(limits.values()):
        return Clause(
            name="cost", verdict="pass", reason=f"{reason} No limit is set.", applies=False
        )
    if rules.max_tokens and not spent.tokens:
        reason = "max_tokens is set, but the server does not count tokens."
        return Clause(name="cost", verdict="invalid", reason=reason)
    over = [
        f"max_{k} is {limit:g}"
        for k, limit in limits.items()
        if limit and getattr(spent, k) > limit
    ]
    return Clause(
        name="cost",
        verdict="fail" if over else "pass",
        reason=f"{reason} But {' and '.join(over)}." if over else reason,
    )


def approval(evidence: Evidence, facts: Facts, contract: Contract) -> Clause:
    """Holds a release that needs a person's approval until it has one."""
    why = "; ".join(facts.rights) or ("the contract asks for it" if contract.approval else "")
    if not why:
        return Clause(name=APPROVAL, verdict="pass", reason="None is needed.", applies=False)
    if evidence.basis == "regression":
        return Clause(name=APPROVAL, verdict="pass", reason=f"Whoever merges this approves: {why}.")
    if evidence.approved:
        return Clause(name=APPROVAL, verdict="pass", reason=f"A person has approved: {why}.")
    reason = f"A person must approve it: {why}. Run `pawl approve {short(evidence.question.pair)}`."
    return Clause(name=APPROVAL, verdict="inconclusive", reason=reason)


def _named(executor: ExecutorIdentity) -> str:
    """Names an executor. Only an endpoint's model is known by a name and not by a digest."""
    base = short(executor.base) if executor.tokenizer else executor.base
    return ", ".join(part for part in (executor.engine, executor.dtype, base) if part)


def _executor_faults(evidence: Evidence, facts: Facts, contract: Contract) -> Iterator[str]:
    question = evidence.question
    for pair in (pair for pair, identity in facts.executors.items() if not identity.engine):
        pinned = pair not in (question.pair, *question.rivals.values())
        mend = " If it is gone for good, take that pair out of `pinned`." if pinned else ""
        if pinned and question.pinned.get(short(pair)) and short(pair) not in contract.pinned:
            mend = (
                " A cheaper model replaced that pair. If it is gone for good, take "
                "cheaper_model_margin out of the contract for one release with --override."
            )
        yield f"The endpoint of {short(pair)} does not answer.{mend}"
    actual = [
        facts.executors[question.pair].model_dump(),
        *(s.model_dump() for s in facts.sampling),
    ]
    for key, fixed in contract.executor.to_json().items():
        for value in (settings[key] for settings in actual if key in settings):
            is_digest = key in ("base", "tokenizer", "template")
            if not (value.startswith(fixed) if is_digest else value == fixed):
                yield f"The contract fixes {key} at {fixed}, and here it is {value}."
    now = facts.executors[question.baseline]
    if facts.measured_on not in (None, now):
        assert facts.measured_on is not None
        changed = [key for key, value in now if value != getattr(facts.measured_on, key)]
        yield (
            f"The baselines were run on an executor with another {' and '.join(changed)}. "
            "`pawl baseline` runs them again on this one."
        )
    if evidence.findings and evidence.findings.drifted:
        yield "The endpoint stopped answering, or its model changed, while the tasks ran."
