"""promptfoo's assertions, as references and checkers."""

import re
import warnings
from collections.abc import Iterable

from pawl.tasks.reading.cells import quoted
from pawl.tasks.reading.rows import RowError

_COLUMN = re.compile(r"__expected\d*", re.IGNORECASE)
_PREFIX = re.compile(r"(not-)?([a-z][a-z0-9-]*)(?:\([\d.]+\))?(?::(.*))?", re.DOTALL)
_PATTERNS = re.compile(r"regex|starts-with|i?contains(-any|-all)?")
# Any other prefix is part of the expected text, as it is for promptfoo.
_UNSUPPORTED = re.compile(
    r"(is|contains)-(json|sql|xml|html|refusal|valid-.*)|(context|model-graded|trace)-.*"
    r"|javascript|fn|eval|python|ruby|file|webhook|grade|llm-rubric|g-eval|factuality|classifier"
    r"|answer-relevance|conversation-relevance|moderation|guardrails|select-best|max-score|pi"
    r"|similar|levenshtein|rouge-.|bleu|gleu|meteor|perplexity(-score)?|cost|latency"
    r"|finish-reason|word-count|search-rubric|tool-call-f1"
)
_FLAGS = re.compile(r"\(\?([ims]+)\)(.*)", re.DOTALL)


def assertion_columns(columns: Iterable[str]) -> list[str]:
    return [column for column in columns if _COLUMN.fullmatch(column.strip())]


def read_assertions(cells: list[str]) -> tuple[str, str]:
    """The checker and the reference that hold exactly when all of a row's assertions do."""
    parsed = [_parse(cell) for cell in cells]
    negated, kind, value = parsed[0]
    if len(parsed) == 1 and not negated:
        if kind == "equals":
            return "exact", value
        if not kind.endswith("-all"):
            return "regex", _checked(_pattern(kind, value))
    looks = (
        f"(?{'!' if negated else '='}[\\s\\S]*?{_grouped(_pattern(kind, value))})"
        for negated, kind, value in parsed
    )
    return "regex", _checked(r"\A" + "".join(looks))


def _parse(cell: str) -> tuple[bool, str, str]:
    match = _PREFIX.fullmatch(cell)
    if match is None:
        return False, "equals", cell
    kind = match[2]
    if _UNSUPPORTED.fullmatch(kind):
        raise RowError(f"the assertion {quoted(kind)} has no checker here")
    if kind != "equals" and not _PATTERNS.fullmatch(kind):
        return False, "equals", cell
    if not (value := (match[3] or "").strip()):
        raise RowError(f"the assertion {quoted(kind)} has no value")
    return bool(match[1]), kind, value


def _pattern(kind: str, value: str) -> str:
    if kind == "regex":
        # JavaScript names a group with (?<name>, Python with (?P<name>.
        return _checked(re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", value))
    if kind in ("equals", "starts-with"):
        return r"\A" + re.escape(value) + (r"\Z" if kind == "equals" else "")
    parts = [re.escape(part.strip()) for part in value.split(",") if part.strip()]
    if not parts and kind.endswith(("-any", "-all")):
        raise RowError(f"the assertion {quoted(kind)} has no value")
    if kind.endswith("-any"):
        pattern = "|".join(parts)
    elif kind.endswith("-all"):
        pattern = r"\A" + "".join(f"(?=[\\s\\S]*?{part})" for part in parts)
    else:
        pattern = re.escape(value)
    return f"(?i){pattern}" if kind.startswith("i") else pattern


def _grouped(pattern: str) -> str:
    """Flags may only stand at the very start of a pattern, or on a group."""
    flagged = _FLAGS.fullmatch(pattern)
    return f"(?{flagged[1]}:{flagged[2]})" if flagged else f"(?:{pattern})"


def _checked(pattern: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        raise RowError("the regular expression is not valid") from None
    return pattern
