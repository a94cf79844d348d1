"""Converts promptfoo's assertions to references and checkers.

`equals:`, or no prefix, becomes `exact`. `regex:`, `starts-with:`, `contains:` and `icontains:`,
their `-any`, `-all` and `not-` forms, and several assertions together become one `regex`. A row is
skipped if an assertion needs code, a model, a threshold, a file, or any template but `{{name}}`.
"""

import re
import warnings
from collections.abc import Iterable

from pawl.core.record import Json
from pawl.tasks.readers.rows import RowError, as_text, quoted

_COLUMN = re.compile(r"__expected.*", re.IGNORECASE)
_PREFIX = re.compile(r"(not-)?([a-z][a-z0-9-]*)(?:\([\d.]+\))?(?::(.*))?", re.DOTALL)
_PATTERNS = re.compile(r"regex|starts-with|i?contains(-any|-all)?")
_UNSUPPORTED = re.compile(
    r"(is|contains)-(json|sql|xml|html|refusal|valid-.*)|(context|model-graded|trace)-.*"
    r"|javascript|fn|eval|python|ruby|file|webhook|grade|llm-rubric|g-eval|factuality|classifier"
    r"|answer-relevance|conversation-relevance|moderation|guardrails|select-best|max-score|pi"
    r"|similar|levenshtein|rouge-.|bleu|gleu|meteor|perplexity(-score)?|cost|latency"
    r"|finish-reason|word-count|search-rubric|tool-call-f1|agent-rubric|skill-used|trajectory"
)
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}")
_TERM = re.compile(r'[\s,]*(?:"((?:\\.|""|[^"\\])*+)"\s*(?=,|\Z)|([^\s,"][^,]*)|\Z)', re.DOTALL)
_FLAGS = re.compile(r"\(\?([ims]+)\)(.*)", re.DOTALL)


def assertion_columns(columns: Iterable[str]) -> list[str]:
    """Returns the columns named `__expected`, `__expected1` and so on."""
    return [column for column in columns if _COLUMN.fullmatch(column.strip())]


def read_assertions(cells: list[str], row: Json) -> tuple[str, str]:
    """Returns a checker and a reference that pass exactly when all of a row's assertions do."""
    if len(cells) > 1 and as_text(row.get("__threshold")) not in ("", "1", "1.0"):
        raise RowError("its threshold lets some assertions fail, which has no checker here")
    parsed = [(no, kind, _rendered(value, row)) for no, kind, value in map(_parse, cells)]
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
        # promptfoo keeps adding assertions, and names them like this. `note: 4` is plain text.
        if (match[1] or "-" in kind) and not kind[-1].isdigit() and ":" in cell:
            raise RowError(f'the assertion {quoted(kind)} is unknown (for text, write "equals:")')
        return False, "equals", cell
    if not (value := (match[3] or "").strip()):
        raise RowError(f"the assertion {quoted(kind)} has no value")
    return bool(match[1]), kind, value


def _rendered(value: str, row: Json) -> str:
    """Fills in the row's variables, as promptfoo does before it compares."""
    if value.startswith("file://"):
        raise RowError("the value of an assertion is in another file")
    unknown = any(name not in row for name in _VARIABLE.findall(value))
    if unknown or _TEMPLATE.search(_VARIABLE.sub("", value)):
        raise RowError("an assertion has a template that is more than a column's name")
    return _VARIABLE.sub(lambda match: as_text(row[match[1]]), value)


def _terms(value: str) -> list[str]:
    """Splits a list at its commas. In quotes, a comma is text, and a quote is `""` or `\\"`."""
    terms, position = [], 0
    while position < len(value):
        if (term := _TERM.match(value, position)) is None:
            raise RowError("the quotation marks in an assertion's list do not pair up")
        if term[1]:
            terms.append(re.sub(r'\\(["\\])|"(")', lambda escape: escape[1] or escape[2], term[1]))
        elif term[2]:
            terms.append(term[2].strip())
        position = term.end()
    return terms


def _pattern(kind: str, value: str) -> str:
    if kind == "regex":
        # JavaScript names a group with (?<name>, Python with (?P<name>.
        return _checked(re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", value))
    if kind in ("equals", "starts-with"):
        return r"\A" + re.escape(value) + (r"\Z" if kind == "equals" else "")
    is_list = kind.endswith(("-any", "-all"))
    parts = list(map(re.escape, _terms(value))) if is_list else []
    if is_list and not parts:
        raise RowError(f"the assertion {quoted(kind)} has no value")
    if kind.endswith("-any"):
        pattern = "|".join(parts)
    elif kind.endswith("-all"):
        pattern = r"\A" + "".join(f"(?=[\\s\\S]*?{part})" for part in parts)
    else:
        pattern = re.escape(value)
    return f"(?i){pattern}" if kind.startswith("i") else pattern


def _grouped(pattern: str) -> str:
    """Wraps a pattern in a group. Its flags move onto the group, as `re` requires."""
    flagged = _FLAGS.fullmatch(pattern)
    return f"(?{flagged[1]}:{flagged[2]})" if flagged else f"(?:{pattern})"


def _checked(pattern: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        raise RowError("the regular expression is not valid") from None
    return pattern
