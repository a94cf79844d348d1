"""Finds the options of multiple-choice rows, and which of them a row's target means.

Options are in one cell (a list of texts or of `label` and `text`, an object by letter, or separated
text), or in a column each. A target is a letter, an option's label or text, or an index. All rows
decide together: a 0 shows that indices start at 0, and a 4 among four options that they start at 1.
In JSON the type counts too, so `"2"` is the option with that text.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal

from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.tasks.readers.columns import Columns
from pawl.tasks.readers.fields import is_in_an_item
from pawl.tasks.readers.names import named, names, plain
from pawl.tasks.readers.rows import RowError, TableRow, as_text, decoded, quoted, structured

Style = Literal["letter", "text", "letter or text", "index from 0", "index from 1"]
"""How a file's targets name the right option."""

_STYLES: tuple[Style, ...] = ("letter", "text", "letter or text", "index from 0", "index from 1")
_LISTS = names(
    "choices options endings candidates alternatives answer_choices answer_options option_list "
    "possible_answers mc_options answers"
)
_USUAL = names("choices options")
_ONE_OF_SEVERAL = re.compile(r"(option|opt|op|choice|answer|ans|ending|sol|)([a-z]|\d\d?)")
_TEXT_KEYS = ("text", "value", "content", "option", "answer")
_LABEL_KEYS = ("label", "key", "letter", "id")

_LETTER = re.compile(r"(?:(?:option|choice|answer)[\s_:]*)?[(\[]?([a-z])[).:\]]?", re.IGNORECASE)
_LETTERS = re.compile(r"[A-Za-z](?:\s*[,;/ ]\s*[A-Za-z])+|[A-Z]{2,}")
_LETTERED = re.compile(r"\(?([A-Za-z]) ?(?:\)|[.:]\s)\s*(.+)", re.DOTALL)
_INLINE = re.compile(r"(?:^|[\s,;]+)(?=\(?[A-Za-z] ?[).:] )")
_INDEX = re.compile(r"([0-9]{1,2})(?:\.0)?")
_PYTHON_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@dataclass(frozen=True)
class Options:
    """One row's options."""

    texts: list[str]
    labels: list[str]
    """What the row itself calls them, if it names them."""

    def listed(self) -> str:
        """Returns the options one to a line, each after its letter."""
        pairs = zip(ascii_uppercase, self.texts, strict=False)
        return "\n".join(f"{letter}) {text}" for letter, text in pairs)

    def letters(self, answers: Sequence[str], style: Style) -> str:
        """Returns the letters of the right options, as `A,C`, or "" if an answer names none."""
        found = [self._positions(answer, style) for answer in answers]
        positions = sorted({position for each in found for position in each})
        if not all(found) or not all(0 <= position < len(self.texts) for position in positions):
            return ""
        return ",".join(ascii_uppercase[position] for position in positions)

    def _positions(self, answer: str, style: Style) -> list[int]:
        if style == "letter":
            return self._by_letter(answer)
        if style == "text":
            return self._by_text(answer)
        if style == "letter or text":
            letter = self._by_letter(answer) if len(answer) == 1 else []
            return letter or self._by_text(answer) or self._by_letter(answer)
        index = _INDEX.fullmatch(answer)
        return [int(index[1]) - (style == "index from 1")] if index else []

    def _by_text(self, answer: str) -> list[int]:
        for texts, sought in (
            (self.texts, answer),
            ([text.casefold() for text in self.texts], answer.casefold()),
        ):
            if sought in texts:
                return [texts.index(sought)]
        return []

    def _by_letter(self, answer: str) -> list[int]:
        if answer in self.labels:
            return [self.labels.index(answer)]
        own = [label.upper() for label in self.labels]
        keys = own if own and all(map(str.isalpha, own)) else [*ascii_uppercase[: len(self.texts)]]
        if letter := _LETTER.fullmatch(answer):
            letters = [letter[1].upper()]
        elif _LETTERS.fullmatch(answer) and answer not in self.texts:
            letters = re.findall("[A-Z]", answer.upper())
        elif (both := _LETTERED.fullmatch(answer)) and both[1].upper() in keys:
            position = keys.index(both[1].upper())
            return [position] if self.texts[position].casefold() == both[2].casefold() else []
        else:
            return []
        return [keys.index(letter) for letter in letters] if set(letters) <= set(keys) else []


@dataclass(frozen=True)
class Choices:
    """The column that lists a file's options, or the columns that hold one each."""

    columns: list[str]
    style: Style = "letter or text"

    def options(self, cells: Json) -> Options | None:
        """Returns a row's options, or None if it has none."""
        if len(self.columns) > 1:
            texts, labels = [as_text(cells.get(column)) for column in self.columns], list[str]()
        else:
            texts, labels = _options_in(cells.get(self.columns[0]))
        while texts and not texts[-1]:
            texts.pop()
        if not all(texts):
            raise RowError("a choice is empty, and a later one is not")
        if len(texts) > len(ascii_uppercase):
            raise RowError(f"more than {len(ascii_uppercase)} choices")
        lettered = [match for text in texts if (match := _LETTERED.fullmatch(text))]
        if len(texts) > 1 and [m[1].upper() for m in lettered] == [*ascii_uppercase[: len(texts)]]:
            texts = [match[2] for match in lettered]
        return Options(texts, labels[: len(texts)]) if texts else None


def answers_in(target: Any) -> list[str]:
    """Returns the options that a target names. A list names several, which are right together."""
    items = value if isinstance(value := structured(target), list) else [target]
    return [answer for item in items if (answer := as_text(item))]


def find_choices(columns: Columns, inputs: list[str], target: str | None) -> Choices | None:
    """Finds the options, by their column's name and by whether the targets point into them."""
    free = [column for column in columns.all if column != target and column not in inputs]
    # With the target `answers[0].text`, that list holds references. As options, A would always win.
    free = [c for c in free if not any(is_in_an_item(target or "", p) for p in (c, f"{c}.text"))]
    lists = [c for c in free if plain(c.rpartition(".")[2]) in _LISTS and columns.values(c)]
    spread = _option_columns([c for c in columns.all if c not in (target, inputs[0])])
    candidates = [Choices([column]) for column in lists] + [Choices(found) for found in spread]
    if target is None:
        usual = [c for c in candidates if c.columns[2:] or named(c.columns, _USUAL)]
        usual = [c for c in usual if not _could_be_anything(c.columns)]
        return next(iter(usual), None)
    targets = columns.values(target)
    are_letters = bool(targets) and all(re.fullmatch(r"\(?[A-Ja-j]\)?", text) for text in targets)
    if not are_letters:
        candidates = [c for c in candidates if not _could_be_anything(c.columns)]
    elif not candidates:
        unnamed = [c for c in free if _is_list_of_texts(columns.sample[0].cells.get(c))]
        candidates = [Choices([column]) for column in unnamed]
    fitting = [choices for choices in candidates if _fits(choices, columns.sample, target)]
    if len(fitting) > 1:
        listed = " or ".join(quoted(choices.columns[0]) for choices in fitting)
        mend = "Remove the one that does not hold them."
        raise InputError(f"The choices could be in {listed}.", file=columns.path, mend=mend)
    # Targets that point nowhere are then reported row by row, instead of losing their options.
    doubtful = [c for c in candidates if are_letters and named(c.columns, _USUAL)]
    certain = [c for c in candidates if named(c.columns, names("choices"))]
    return next(iter(fitting + doubtful + certain), None)


def with_style(choices: Choices, path: Path, rows: Iterable[TableRow], target: str) -> Choices:
    """Works out from every row how the targets name an option, and stops if that is in doubt."""
    # For each style, the first row that it cannot read, and a digest of the letters that it gives.
    misses: dict[Style, int] = {}
    outcomes = dict.fromkeys(_STYLES, 0)
    types: set[type] = set()
    first = 0
    for row in rows:
        letters = _letters_by_style(choices, row.cells, target)
        if not any(letters.values()):
            continue
        first = first or row.line
        listed = row.cells.get(choices.columns[0])
        # In a CSV file every cell is text, so its type says nothing.
        typed = isinstance(listed, list) and all(isinstance(option, str) for option in listed)
        types.add(type(row.cells.get(target)) if typed else object)
        for style, found in letters.items():
            outcomes[style] = hash((outcomes[style], found))
            if not found:
                misses.setdefault(style, row.line)
    styles = [style for style in _STYLES if style not in misses]
    if "letter" in styles or ("text" in styles and types == {str}):
        return replace(choices, style=styles[0])
    if "text" in styles:
        styles.remove("letter or text")
    if "index from 0" in styles and "index from 1" not in styles and types == {int}:
        styles = ["index from 0"]
    if choices.columns[1:] and choices.columns[0].endswith("0") and "index from 0" in styles:
        styles = ["index from 0"]
    if len({outcomes[style] for style in styles}) == 1:
        return replace(choices, style=styles[0])
    mend = "Write each target as its choice's letter: A for the first, B for the second."
    if styles:
        readings = " or ".join(f"as the choice's {style}" for style in styles)
        cause = f"The numbers in {quoted(target)} can be read {readings}, and no row settles it."
        raise InputError(cause, file=path, line=first, mend=mend)
    lines = ", ".join(f"line {misses[style]} is no {style}" for style in _STYLES[2:])
    cause = f"The targets in {quoted(target)} do not all name a choice in the same way: {lines}."
    raise InputError(cause, file=path, line=max(misses.values()), mend=mend)


def _letters_by_style(choices: Choices, cells: Json, target: str) -> dict[Style, str]:
    with suppress(RowError):
        if (options := choices.options(cells)) and (answers := answers_in(cells.get(target))):
            return {style: options.letters(answers, style) for style in _STYLES}
    return {}


def _fits(choices: Choices, sample: Sequence[TableRow], target: str) -> bool:
    """Returns whether most rows with options have several, and a target that names one."""
    fitting = []
    for row in sample:
        if letters := _letters_by_style(choices, row.cells, target):
            options = choices.options(row.cells)
            fitting.append(
                any(letters.values()) and options is not None and bool(options.texts[1:])
            )
    return 2 * sum(fitting) > len(fitting)


def _option_columns(columns: list[str]) -> list[list[str]]:
    """Finds runs of columns such as A, B, C or option1, option2. Without a header, those from 2."""
    groups: dict[str, dict[str, str]] = {}
    for column in columns:
        if match := _ONE_OF_SEVERAL.fullmatch(plain(column).strip("().")):
            groups.setdefault(match[1], {})[match[2]] = column
    runs = []
    for prefix, group in groups.items():
        starts = (0, 1) if prefix else (2,)
        for keys in (ascii_uppercase.lower(), *([*map(str, range(n, n + 26))] for n in starts)):
            if len(group) > 1 and group.keys() == set(keys[: len(group)]):
                runs.append([group[key] for key in keys[: len(group)]])
    return runs


def _could_be_anything(columns: list[str]) -> bool:
    """Columns such as 2, 3, 4 or a, b are options only where the targets are letters."""
    bare = len(plain(columns[0])) == 1
    return bare and (columns[0] == "2" or len(columns) < (3 if columns[0].isupper() else 4))


def _is_list_of_texts(value: Any) -> bool:
    value = structured(value)
    return isinstance(value, list) and len(value) > 1 and all(type(v) is str for v in value)


def _options_in(cell: Any) -> tuple[list[str], list[str]]:
    """Returns the texts of the options in one cell, and their labels if they have any."""
    value = structured(cell)
    if isinstance(value, str):
        return _split(as_text(value)), []
    if isinstance(value, dict):
        texts, labels = _first(value, _TEXT_KEYS), _first(value, _LABEL_KEYS) or []
        if not isinstance(texts, list) or not isinstance(labels, list):
            keys = sorted(value) if all(len(str(key)) == 1 for key in value) else list(value)
            texts, labels = [value[key] for key in keys], keys
    elif not isinstance(value, list):
        texts, labels = [value], []
    elif all(isinstance(item, dict) and _first(item, _TEXT_KEYS) is not None for item in value):
        texts = [_first(item, _TEXT_KEYS) for item in value]
        labels = [_first(item, _LABEL_KEYS) for item in value]
    else:
        texts, labels = value, []
    own = list(map(as_text, labels))
    return list(map(as_text, texts)), own if all(own) and len(set(own)) == len(texts) else []


def _first(given: Json, keys: Sequence[str]) -> Any:
    return next((given[key] for key in keys if key in given), None)


def _split(text: str) -> list[str]:
    if text.startswith("["):
        # NumPy prints an array of texts with no commas, and pandas writes that into CSV.
        if not _PYTHON_STRING.sub("", text).strip("[] \n"):
            with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
                return [as_text(ast.literal_eval(item)) for item in _PYTHON_STRING.findall(text)]
        decoded(text, "the choices")
    parts = [part for part in _INLINE.split(text) if part]
    if len(parts) < 2 or [p.lstrip("(")[0].upper() for p in parts] != [
        *ascii_uppercase[: len(parts)]
    ]:
        # Inspect splits at commas, or else at spaces. In "1,500, 2,000" only one comma separates.
        comma = ", " if re.search(r"\d,\d{3}\b", text) and ", " in text else ","
        parts = text.split(next((s for s in ("\n", "|", ";", comma) if s in text), None))
    return [part.strip() for part in parts]
