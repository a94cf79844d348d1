"""The whole contract, clause by clause."""

from pawl.core.verdicts import Clause, overall
from pawl.gate.clauses import gains, guards, rules
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence, Facts
from pawl.gate.judges import standing


def decide(evidence: Evidence, contract: Contract) -> tuple[Clause, ...]:
    facts, findings = evidence.facts, evidence.findings
    clauses = list(gains.clauses(evidence, contract))
    if facts is None:
        return tuple(clauses)
    if findings is not None:
        clauses += guards.clauses(evidence, findings, contract)
        clauses.append(rules.cost(findings.costs[evidence.question.pair], contract))
    clauses += [*conditions(evidence, facts, contract), rules.approval(evidence, facts, contract)]
    if overall(clauses) == "invalid":
        # An invalid look spends nothing, so it must tell nothing of the scores.
        clauses = [c for c in clauses if c.verdict == "invalid" or c.rule == "fact"]
    return tuple(clauses)


def conditions(evidence: Evidence, facts: Facts, contract: Contract) -> list[Clause]:
    """What must hold before anything is spent."""
    return [
        standing.clause(facts.standing, contract.judges),
        rules.leaks(facts, contract),
        rules.executor(evidence, facts, contract),
        rules.scope(facts, contract),
    ]


def is_proven(clauses: tuple[Clause, ...]) -> bool:
    """Whether all holds that the tasks can show. A person may still have to approve."""
    return all(clause.verdict == "pass" for clause in clauses if clause.name != rules.APPROVAL)
