"""Chooses a checker from the form of the references, for a user who named none."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.tasks import Task
from pawl.genui.surfaces import messages_in
from pawl.tasks.checkers.choice import chosen, is_letters, options_in
from pawl.tasks.checkers.mathematics import boxed, is_expression, is_marked, read_number, stated
from pawl.tasks.checkers.table import BUILT_IN, runs_tests
from pawl.tasks.checkers.text import bare_label, comparable_json, json_list, labels_in
from pawl.tasks.checkers.unit_tests import has_tests, with_tests
from pawl.tasks.readers.columns import Variables
from pawl.tasks.readers.layouts import NO_TARGET_NOTE
from pawl.tasks.readers.task_files import TaskFile, read_tasks

_SHORT_WORDS = 4
_LONGEST_LABEL = 300
_CODE = re.compile(r"0\d+|\+\d{7,}")
_DIGITS = re.compile(r"\+?\d+")
_THOUSANDS = re.compile(r"\d,\d{3}")
_SET_COLUMN = re.compile(
    r"(?:labels|tags|categories|classes|topics|intents|genres|emotions|keywords|aspects)$", re.I
)
_ASKS_ORDER = re.compile(
    r"\b(?:sort|rank|arrange|sequence|steps|(?:in|what|the right) order)\b", re.I
)
_FORMULA = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|infty|left|begin|cdot|times|circ|pm|le|ge|sin|cos|log|ln)(?![a-z])"
    r"|[\w)]\^[\w{(-]|[√π]|sqrt\(|\b\d*[a-z] [-+=] -?\d|\b\d+[a-z][+=]\d"
)
_FENCE = re.compile(r"\A```\w*\s*")
_SQL = re.compile(
    r"SELECT\s.*?\bFROM\s|(?i:select\s+(?!(?:the|an?|one|your|any|all|it)\s)"
    r"(?:distinct\s+)?[\w.*()]+(?:\s*,.*?|\s+as\s.*?)?\s+from\s+(?!(?:the|an?|your)\s)"
    r"|with\s+\w+\s+as\s*\(|insert\s+into\s+\S+\s*(?:\(|values|select)|update\s+\S+\s+set\s"
    r"|delete\s+from\s+\S+\s+where\s)|(?:CREATE|ALTER|DROP) (?:TABLE|VIEW|INDEX)\s",
    re.DOTALL,
)
_CODE_LINE = re.compile(
    r"^\s*(?:def \w+\(|class \w+[(:]|import [\w.]+(?: as \w+)?$|from [\w.]+ import |#include\b"
    r"|lambda\b[\w, ]*:|(?:(?:if|elif|while) .*[=<>(].*|for \S+ in .*|else|try):$"
    r"|[a-z_][\w.\[\]]* [-+*]?= \S|[a-z_][\w.]*\(.*\)$)|^\s+return\b|[{}]$|[)\]];$|^\s+\S.*;$"
    r"|^(?:sudo )?[a-z][\w-]+ (?:\S+ ){0,3}--?[a-z]"
)
_INTEGER = re.compile(r"-?[0-9]{1,9}")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def read_for_checker(
    checker: str, file: Path, *, input: str | None, target: str | None, variables: Variables = False
) -> TaskFile:
    """Reads a file of tasks as its checker needs them.

    `checker` is empty where none has been chosen yet.
    """
    read = partial(read_tasks, file, input=input, variables=variables)
    try:
        reading = read(target=target, unanswered=runs_tests(checker))
    except InputError:
        if checker in BUILT_IN or runs_tests(checker) or target is not None:
            raise
        # A function or a judge may need no reference, and rows with tests need none.
        unanswered = None
        with suppress(InputError):
            unanswered = read(unanswered=True)
        if unanswered is None or not (checker or all(map(has_tests, unanswered.tasks))):
            raise
        reading = unanswered
    if runs_tests(checker) or (not checker and all(map(has_tests, reading.tasks))):
        notes = [note for note in reading.notes if note != NO_TARGET_NOTE]
        return replace(reading, tasks=list(map(with_tests, reading.tasks)), notes=notes)
    return reading


def pick_checker(tasks: Sequence[Task], target: str = "") -> tuple[str, str]:
    """Returns a checker's spec, and one sentence that says why.

    `target` is the name of the references' column. Raises `InputError` where every built-in checker
    would score right answers as wrong, or where the references are of several kinds.
    """
    if tasks and all(map(has_tests, tasks)):
        return "tests", "Every row has tests, which are run on the answer's code in a sandbox."
    references = [r for task in tasks if not task.checker for r in task.references]
    if not references:
        named = Counter(task.checker for task in tasks if task.checker)
        if named:
            return max(sorted(named), key=named.__getitem__), "The rows name their own checkers."
        raise InputError(
            "no task has a reference, so no checker can be chosen",
            mend="Name the column of answers with --target, or give --checker FILE.py:NAME.",
        )
    if any(reference.calls for reference in references):
        return "tool-call", "The references call tools."
    texts = Counter(reference.content.strip() for reference in references)
    if all(map(messages_in, texts)):
        return "a2ui", "Every reference is a list of A2UI messages."
    if picked := _for_choices([task for task in tasks if not task.checker]):
        return picked
    if _are_label_sets(texts, target, tasks):
        return "label-set", "The references are lists of labels, whose order does not matter."
    if all(map(_is_structured, texts)):
        return "json", "Every reference is a JSON object or array."
    if all(map(_is_number, texts)):
        if _are_numbered_labels(texts):
            return "label", f"The references repeat {len(texts):,} whole numbers, as labels do."
        return "number", "Every reference is a number, or ends by giving one as its answer."
    short = sum(n for text, n in texts.items() if _is_short(text)) >= 0.9 * len(references)
    labels = Counter(map(bare_label, texts.elements()))
    kinds = {text: _kind_of(text) for text in texts}
    if _are_mathematics(texts, kinds):
        return "math", "The references are mathematics, or give their result in a box."
    repeat = _are_labels(labels, short)
    if not (repeat and short):
        _refuse_unclear(texts, kinds)
    if repeat:
        count = f"{len(labels):,} labels" if len(labels) > 1 else "one label"
        return "label", f"The {len(references):,} references repeat {count}."
    if _are_short_answers(tasks):
        return "label", "The references are short answers to questions, in any case or quotes."
    if short:
        return "exact", "The references are short and seldom repeat."
    return "similarity", "The references are prose, which can be right in many wordings."


def answer_shape(checker: str, tasks: Sequence[Task], target: str = "") -> str:
    """Returns the checker whose kind of answer the first harness is constrained to."""
    references = [reference.content for task in tasks for reference in task.references]
    if checker == "label" and _are_short_answers(tasks):
        return "exact"
    if not references or (checker in BUILT_IN and checker not in ("label-set", "choice")):
        return checker
    if checker == "choice":
        return "label" if all(map(is_letters, references)) else checker
    if checker == "label-set":
        return "json" if all(map(_is_structured, references)) else checker
    try:
        picked, _ = pick_checker(tasks, target)
    except InputError:
        return checker
    if picked == "label-set" and all(map(_is_structured, references)):
        return "json"
    closed = picked == "label" and not (_are_replies(tasks) or _are_short_answers(tasks))
    return picked if closed or picked in ("json", "a2ui") else checker


def _are_short_answers(tasks: Sequence[Task]) -> bool:
    """Tells if the references answer questions in a few words, from no fixed list of labels."""
    texts = Counter(reference.content.strip() for task in tasks for reference in task.references)
    questions = sum("?" in task.request.user_text() for task in tasks)
    if not texts or 2 * questions <= len(tasks) or all(map(is_letters, texts)):
        return False
    labels = Counter(map(bare_label, texts.elements()))
    return _share(texts, _is_short) >= 0.9 and not _are_labels(labels, short=True)


def _for_choices(tasks: Sequence[Task]) -> tuple[str, str] | None:
    """Picks for multiple choice, where each reference chooses among its question's options."""
    references = []
    for task in tasks:
        options = options_in(task.request.user_text())
        references += [reference.content for reference in task.references]
        if not options or not all(chosen(r.content, options) for r in task.references):
            return None
    if all(is_letters(text) and "," not in text for text in references):
        return "label", "Every reference is the letter of one of its question's options."
    return "choice", "Every reference chooses among its question's options."


def _are_label_sets(texts: Counter[str], target: str, tasks: Sequence[Task]) -> bool:
    """Returns whether lists are sets: their column says so, or they mix labels in no set order."""
    arrays = all(json_list(text) is not None for text in texts)
    if not arrays and any(_is_structured(text) and json_list(text) is None for text in texts):
        return False
    lists = {text: labels_in(text) for text in texts}
    counts = Counter(label for text in texts.elements() for label in lists[text])
    if not counts or max(map(len, lists.values())) < 2:
        return False
    repeating = sum(n for text, n in texts.items() if len(set(lists[text])) < len(lists[text]))
    if repeating > 0.02 * texts.total() or len({frozenset(each) for each in lists.values()}) < 2:
        return False  # Tags for each word, vectors and rankings are sequences.
    if not arrays and (any(map(read_number, texts)) and any(map(_THOUSANDS.search, texts))):
        return False
    named = _SET_COLUMN.search(target) is not None
    if named and arrays:
        return True
    if _share(counts, lambda label: _words(label) <= _SHORT_WORDS) < 0.9:
        return False
    if named:
        return True
    asked = (message.content for task in tasks for message in task.request.messages)
    if 2 * sum(bool(_ASKS_ORDER.search(text)) for text in asked) > len(tasks):
        return False
    if not any(re.search(r"[^\W\d]", label) for label in counts):
        return False
    # In `Lyon, France` each part keeps to its place.
    firsts = {each[0] for each in lists.values() if each}
    move = any(firsts.intersection(each[1:]) for each in lists.values())
    return (arrays or move) and _are_labels(counts, short=True)


def _kind_of(text: str) -> str:
    if _is_structured(text):
        return "JSON"
    if _is_number(text):
        return "a number"
    if boxed(text) or _is_formula(text) or stated(text, numeric=False):
        return "mathematics"
    if _SQL.match(_FENCE.sub("", text)):
        return "SQL"
    return "code" if _is_code(text) else "text"


def _are_mathematics(texts: Counter[str], kinds: dict[str, str]) -> bool:
    """Returns whether most references are mathematics. A few, like `even`, look like text."""
    if "mathematics" not in kinds.values():
        return False
    formal = {text for text, kind in kinds.items() if kind in ("mathematics", "a number")}
    others = texts.keys() - formal
    if not all(len(text.split()) <= 3 or is_expression(text) for text in others):
        return False
    return _share(texts, formal.__contains__) >= 0.5


def _refuse_unclear(texts: Counter[str], kinds: dict[str, str]) -> None:
    """Stops where most references have a strict form, and no one checker reads them all."""
    counts = Counter(kinds[text] for text in texts.elements())
    if 2 * counts["text"] > texts.total() or all(map(_DIGITS.fullmatch, texts)):
        return
    most = max((kind for kind in counts if kind != "text"), key=counts.__getitem__)
    if most == "a number" and counts["text"] >= texts.total() / 4 and all(map(_is_short, texts)):
        return  # Short answers to questions, of which many happen to be years or counts.
    example = next(text for text in texts if kinds[text] == most)
    cause = f"{counts[most]:,} of {texts.total():,} references are {most}, like {example[:60]!r}"
    if most in ("code", "SQL"):
        tests = "add a column of tests and give --checker tests, or " if most == "code" else ""
        raise InputError(
            f"no checker can be chosen: {cause}. Right {most} can be written in many ways",
            mend=f"To run the answers, {tests}give --checker FILE.py:NAME. Give --checker judge to "
            "have a model grade them, or --checker exact if only the same text is right.",
        )
    other = next(text for text in texts if kinds[text] != most)
    spec = {"JSON": "json", "a number": "number", "mathematics": "math"}[most]
    raise InputError(
        f"no checker can be chosen: {cause}, but {texts.total() - counts[most]:,} not, "
        f"like {other[:60]!r}",
        mend=f"Fix or remove those rows for --checker {spec}. Or give --checker exact to compare "
        "the texts, or --checker FILE.py:NAME for a function of your own.",
    )


def _share(texts: Counter[str], holds: Callable[[str], bool]) -> float:
    return sum(n for text, n in texts.items() if holds(text)) / texts.total()


def _is_number(text: str) -> bool:
    if read_number(text):
        return not _CODE.fullmatch(text)
    return is_marked(text) or bool(read_number(stated(text.rpartition("\n")[2], numeric=False)))


def _is_formula(text: str) -> bool:
    """Looks for the signs of mathematics, since dates, versions and codes have no words either."""
    return _FORMULA.search(text) is not None and is_expression(text)


def _is_code(text: str) -> bool:
    """Returns whether the text is a program or a command, and not prose that shows one."""
    if text.startswith("```") and text.endswith("```"):
        return not text.startswith(("```\n{", "```json", "```text", "```markdown"))
    lines = [line for line in text.splitlines() if line.strip()]
    return 2 * sum(bool(_CODE_LINE.search(line[:300])) for line in lines) >= max(len(lines), 1)


def _are_replies(tasks: Sequence[Task]) -> bool:
    """Tells if most references are sentences, which have other wordings however they repeat."""
    texts = [reference.content.strip() for task in tasks for reference in task.references]
    return 2 * sum(map(_is_sentence, texts)) > len(texts)


def _is_structured(text: str) -> bool:
    try:
        comparable_json(text)
    except ValueError:
        return False
    return text.startswith(("{", "[", "```"))


def _is_short(text: str) -> bool:
    return _words(text) <= _SHORT_WORDS and not _is_sentence(text)


def _is_sentence(text: str) -> bool:
    return _words(text) > 2 and text.endswith((".", "!", "?", "。"))


def _words(text: str) -> int:
    # In a script without spaces, a word is about two characters.
    return len(text.split()) + len(_UNSPACED.findall(text)) // 2


def _are_labels(labels: Counter[str], short: bool) -> bool:
    """Returns whether the answers repeat so often that they come from a fixed list."""
    # The share seen once estimates how often a new task's answer is none of these (Good-Turing).
    unseen = sum(n == 1 for n in labels.values()) / labels.total()
    allowed = 0.35 if short and labels.total() <= 200 else 0.1
    return unseen <= allowed and max(map(len, labels)) <= _LONGEST_LABEL


def _are_numbered_labels(texts: Counter[str]) -> bool:
    """Returns whether numbers are classes or ratings, which fill a range and are each common."""
    if not all(_INTEGER.fullmatch(text) for text in texts):
        return False
    values = [int(text) for text in texts]
    filled = max(values) - min(values) < len(values) and min(values) in (-2, -1, 0, 1)
    return (filled or len(values) <= 3) and texts.total() >= 3 * len(values)
