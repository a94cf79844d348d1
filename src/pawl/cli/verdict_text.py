"""Writes a verdict as text, as Markdown for a pull request, and as JUnit."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from pawl.cli import change_text
from pawl.cli.markdown import inline
from pawl.cli.terminal import escaped
from pawl.core.digests import short
from pawl.core.verdicts import WORST_FIRST, Clause, Verdict, describe_basis
from pawl.gate.clauses.wins import worded
from pawl.report.redaction import shareable

if TYPE_CHECKING:
    from pawl.gate.regression import BrokenAnswer

_MEANING = {
    "fail": "fails these clauses of the contract",
    "inconclusive": "has not yet met these clauses of the contract",
    "invalid": "cannot be trusted, because of",
}
_ASKED = {
    "gain": "a proven gain",
    "margin": "a proven margin",
    "no-proven-loss": "no proven loss",
    "floor": "a floor",
    "fact": "",
}
_NAMED = 4
# GitHub takes 65,536. The clauses come first, and the difference and the answers share the rest.
_COMMENT_CHARACTERS = 64_000
_TABLE_CHARACTERS = 12_000
_CELL_CHARACTERS = 800
_COMMAND = re.compile(r"(`\w[\w ./=:-]*`)(?!`)")
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def as_text(verdict: Verdict) -> list[str]:
    clauses = _worst_first(verdict := worded(verdict))
    width = max((len(clause.verdict) for clause in clauses), default=0)
    lines = [f"{verdict.verdict}: {_headline(verdict)}"]
    for clause in clauses:
        asked = f" [{asked}]" if (asked := _asked(clause)) else ""
        lines.append(f"  {clause.verdict:{width}}  {clause.name}{asked}: {clause.reason}")
    return [_one_line(line) for line in (*lines, *_idle(verdict), describe_basis(verdict))]


def as_markdown(
    verdict: Verdict, difference: Sequence[str] = (), broken: Sequence["BrokenAnswer"] = ()
) -> str:
    """Writes a comment. Only a pull request has a `difference`, and answers that may be shown."""
    verdict = shareable(verdict)
    clauses = _worst_first(verdict)
    held = [
        c for c in clauses if c.verdict == "pass" and not (_is_contest(c) or c.name == "margin")
    ]
    head = [f"### Pawl: {verdict.verdict}", _markdown(_headline(verdict)), *_tally(verdict)]
    if shown := [clause for clause in clauses if clause not in held]:
        head.append(_table(shown))
    folded = [_table(held)] if held else []
    if idle := _idle(verdict):
        folded.append(_markdown(" ".join(idle), _CELL_CHARACTERS * 4))
    foot = ["<details><summary>The other clauses</summary>", *folded, "</details>"] * bool(folded)
    foot.append(describe_basis(verdict))

    def room() -> int:
        return _COMMENT_CHARACTERS - sum(map(len, head + foot))

    head += change_text.difference(difference, room() // 2 if broken else room())
    head += change_text.broken_answers(broken, room())
    return "\n\n".join(head + foot) + "\n"


def as_junit(verdict: Verdict, *, inconclusive_blocks: bool) -> str:
    """Writes a test case for each clause. An unproven one that does not block is skipped."""
    verdict = shareable(verdict)
    unproven = "failure" if inconclusive_blocks else "skipped"
    tags = {"pass": "system-out", "fail": "failure", "invalid": "error", "inconclusive": unproven}
    suite = ElementTree.Element("testsuite", name="pawl gate", tests=str(len(verdict.clauses)))
    properties = ElementTree.SubElement(suite, "properties")
    names = ["verdict", "pair", "basis", "tasks", "alpha", "contract", "evidence"]
    for name in names + ["stopped"] * bool(verdict.stopped):
        ElementTree.SubElement(properties, "property", name=name, value=str(getattr(verdict, name)))
    for clause in verdict.clauses:
        name, reason = _xml(clause.name), _xml(clause.reason)
        case = ElementTree.SubElement(suite, "testcase", classname="pawl.gate", name=name, time="0")
        result = ElementTree.SubElement(case, tags[clause.verdict] if clause.applies else "skipped")
        result.text = reason
        if result.tag != "system-out":
            word = clause.verdict if clause.applies else "does not apply"
            result.set("message", f"{word}: {reason}")
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_xml, as_text(verdict)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    root = ElementTree.Element("testsuites", {k: v for k, v in suite.items() if k != "skipped"})
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _headline(verdict: Verdict) -> str:
    pair, clauses = short(verdict.pair), _worst_first(verdict)
    deciding = [clause for clause in clauses if clause.verdict == verdict.verdict]
    if verdict.verdict == "pass":
        proven = next((c for c in deciding if _is_contest(c)), None)
        return f"{pair} meets the contract." + (f" {proven.reason}" if proven else "")
    names = ", ".join(clause.name for clause in deciding[:_NAMED])
    more = f" and {len(deciding) - _NAMED:,} more" if deciding[_NAMED:] else ""
    subject = f"the measurement of {pair}" if verdict.verdict == "invalid" else pair
    return f"{subject} {_MEANING[verdict.verdict]}: {names}{more}."


def _tally(verdict: Verdict) -> list[str]:
    """Counts the tasks on which the candidate scored more than the baseline, as much, and less."""
    contest = next(filter(_is_contest, verdict.clauses), None)
    if contest is None or (result := contest.comparison) is None:
        return []
    ties = result.n - result.better - result.worse
    return [f"**Wins: {result.better:,} · Ties: {ties:,} · Losses: {result.worse:,}**"]


def _worst_first(verdict: Verdict) -> list[Clause]:
    """Sorts the clauses that apply, and folds the slices that pass into one."""
    clauses = [clause for clause in verdict.clauses if clause.applies]
    for rule in ("no-proven-loss", "margin"):
        held = [c for c in clauses if _is_slice(c) and (c.verdict, c.rule) == ("pass", rule)]
        if len(held) > _NAMED:
            reason = f"{len(held):,} slices hold."
            clauses[clauses.index(held[0])] = Clause(
                name="slice:*", verdict="pass", reason=reason, rule=rule
            )
            gone = {clause.name for clause in held}
            clauses = [clause for clause in clauses if clause.name not in gone]
    return sorted(clauses, key=lambda clause: WORST_FIRST.index(clause.verdict))


def _is_slice(clause: Clause) -> bool:
    return clause.name.startswith("slice:")


def _is_contest(clause: Clause) -> bool:
    return clause.name.startswith("beats-")


def _asked(clause: Clause) -> str:
    asked = _ASKED[clause.rule]
    if asked and _is_contest(clause) and clause.against:
        return f"{asked} against {short(clause.against)}"
    return asked


def _idle(verdict: Verdict) -> list[str]:
    """Names the clauses that do not apply. `--json` has their reasons."""
    names = [clause.name for clause in verdict.clauses if not clause.applies]
    return [f"Not applicable: {', '.join(names)}."] if names else []


def _table(clauses: Sequence[Clause]) -> str:
    rows, size = ["| Clause | Verdict | Asked | Evidence |", "|---|---|---|---|"], 0
    for shown, clause in enumerate(clauses):
        word = "pass" if clause.verdict == "pass" else f"**{clause.verdict}**"
        cells = _markdown(clause.name), word, _asked(clause), _markdown(clause.reason)
        row = f"| {' | '.join(cells)} |"
        if (size := size + len(row)) > _TABLE_CHARACTERS:
            rows.append(f"| and {len(clauses) - shown:,} more | | | |")
            break
        rows.append(row)
    return "\n".join(rows)


def _one_line(text: str) -> str:
    return escaped(text.replace("\n", " "))


def _markdown(text: str, limit: int = _CELL_CHARACTERS) -> str:
    """Escapes text for GitHub. Only a plain command in backticks keeps its markup."""
    text = _one_line(text).strip()
    parts = _COMMAND.split(text if len(text) <= limit else f"{text[:limit]}...")
    for at in range(0, len(parts), 2):
        parts[at] = inline(parts[at])
    return "".join(parts)


def _xml(text: str) -> str:
    return _NOT_XML.sub("\ufffd", escaped(text))
