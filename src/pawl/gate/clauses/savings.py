"""What a candidate saves, and the margin that the contract grants it for that."""

from pawl.backends.endpoint.spending import money
from pawl.gate.contract import Contract
from pawl.gate.evidence import Cost, Evidence, Question

LEAST_SAVING = 0.1
"""The share of the money that a cheaper model must save. Less could be chance."""


def is_priced_lower(question: Question) -> bool:
    """Returns whether the candidate's model has a price a tenth below the baseline's, in or out.

    No edit of a prompt makes that so, and the loop never changes the model.
    """
    ours, theirs = (question.prices.get(pair) for pair in (question.pair, question.baseline))
    if ours is None or theirs is None:
        return False
    prices = (ours.input, theirs.input), (ours.output, theirs.output)
    return any(old and new <= (1 - LEAST_SAVING) * old for new, old in prices)


def margin_for(rival: str, evidence: Evidence, contract: Contract) -> float | None:
    """Returns what the candidate may lose to this rival, or None if it must gain."""
    question, rules = evidence.question, contract.cost
    if question.margin is not None or evidence.findings is None:
        return question.margin
    offers = [(rules.cheaper_by, rules.no_worse_than)]
    if is_priced_lower(question) and _prices_save(evidence.findings.costs[question.pair]):
        offers.append((LEAST_SAVING, rules.cheaper_model_margin))
    earned = (m for share, m in offers if share and m and _saves(share, rival, evidence))
    return max(earned, default=None)


def explain(rival: str, evidence: Evidence, contract: Contract, *, passed: bool) -> str:
    """Says why a saving earned a margin, or what it lacks for one. Empty: none is at issue."""
    question, findings = evidence.question, evidence.findings
    if findings is None:
        return ""
    ours, theirs = (findings.costs[pair] for pair in (question.pair, rival))
    words = _in_money(ours.money, theirs.money)
    if question.margin is not None or evidence.basis == "regression":
        return words
    has_margin = margin_for(rival, evidence, contract) is not None
    if has_margin and not question.prices:
        return f" It takes {1 - ours.tokens / theirs.tokens:.0%} fewer tokens."
    is_other_model = evidence.facts is not None and "model" in evidence.facts.changed
    if not has_margin and (passed or not is_other_model):
        return ""
    if ours.money is None or theirs.money is None:
        return (
            " A cheaper model need only be no worse, but the cost is unknown: it takes both "
            "models' prices in pawl.toml, and servers that count tokens."
        )
    if has_margin:
        return words
    if contract.cost.cheaper_model_margin is not None:
        return f"{words} It must gain, unless lower prices save {LEAST_SAVING:.0%} of that."
    if ours.money >= (1 - LEAST_SAVING) * theirs.money:
        return words
    return (
        f"{words} To release a cheaper model that is proven no worse, write "
        "`cheaper_model_margin = 0.05` under [cost] in contract.toml, and run "
        "`pawl contract accept`."
    )


def _in_money(ours: float | None, theirs: float | None) -> str:
    """Puts the mean costs of a task side by side, if both are known."""
    if ours is None or theirs is None:
        return ""
    new, old = (money(1000 * each) for each in (ours, theirs))
    return f" 1,000 tasks cost {new} against {old}."


def _prices_save(cost: Cost) -> bool:
    """Returns whether the prices save enough by themselves, and not through a shorter prompt."""
    ours, dearer = cost.money, cost.at_baseline_price
    return bool(ours is not None and dearer and ours <= (1 - LEAST_SAVING) * dearer)


def _saves(share: float, rival: str, evidence: Evidence) -> bool:
    """Returns whether the candidate saved this share: of the money, if the question has prices."""
    assert evidence.findings is not None
    ours, theirs = (evidence.findings.costs[pair] for pair in (evidence.question.pair, rival))
    if not evidence.question.prices:
        return 0 < ours.tokens <= (1 - share) * theirs.tokens
    return bool(
        ours.money is not None and theirs.money and ours.money <= (1 - share) * theirs.money
    )
