"""Which columns hold the input and the target."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pawl.core.errors import InputError
from pawl.tasks.reading import names
from pawl.tasks.reading.cells import as_text, quoted
from pawl.tasks.reading.names import Ranks, best_named, named, plain
from pawl.tasks.reading.promptfoo import assertion_columns
from pawl.tasks.reading.rows import Row, RowError

_LISTED = 30


@dataclass(frozen=True)
class Columns:
    """The columns of a file, as its first rows show them."""

    path: Path
    all: list[str]
    sample: Sequence[Row]

    def first(self, words: str) -> str | None:
        return next(iter(named(self.all, names.names(words))), None)

    def flagged(self, flag: str, given: str) -> list[str]:
        """The columns that a flag names: one, or several with commas between them."""
        for parts in ([given], given.split(",")):
            found = [column for part in parts if (column := self._find(part)) is not None]
            if len(found) == len(parts):
                return found
        raise self.error(f"{flag} names {quoted(given)}, and there is no such column.")

    def guess(self, inputs: list[str], target: str | None) -> tuple[list[str], str]:
        """Fills in what the user left out, where that is safe."""
        if target is None:
            target = self.known_target(inputs)
        if not inputs:
            inputs = self._known_inputs([c for c in self.all if c != target], target)
        rest = [c for c in self.all if c not in (*inputs, target) and self._holds_content(c)]
        if inputs and target is None and len(rest) == 1:
            target = rest[0]
        elif not inputs and target is not None and len(rest) == 1:
            inputs = rest
        elif not inputs and target is None and len(rest) == 2:
            for text, label in (rest, rest[::-1]):
                if self._is_label_of(label, text):
                    inputs, target = [text], label
        if inputs and target is not None:
            return inputs, target
        missing = ["input"] * (not inputs) + ["target"] * (target is None)
        raise self.error(f"Cannot tell which column holds the {' and which the '.join(missing)}.")

    def guess_inputs(self, inputs: list[str]) -> list[str]:
        """As `guess`, for a file with no target."""
        if found := inputs or self._known_inputs(self.all, None):
            return found
        if len(rest := [column for column in self.all if self._holds_content(column)]) != 1:
            raise self.error("Cannot tell which column holds the input.")
        return rest

    def error(self, cause: str) -> InputError:
        more = f" and {len(self.all) - _LISTED:,} more" if len(self.all) > _LISTED else ""
        listed = ", ".join(map(quoted, self.all[:_LISTED])) or "none"
        mend = f"The columns are: {listed}{more}. Choose with --input COL and --target COL."
        return InputError(cause, file=self.path, mend=mend)

    def _find(self, name: str) -> str | None:
        if name in self.all:
            return name
        alike = named(self.all, frozenset([plain(name)]))
        numbered = {str(number): column for number, column in enumerate(self.all, 1)}
        return alike[0] if len(alike) == 1 else numbered.get(name.strip())

    def known_target(self, inputs: list[str]) -> str | None:
        free = [column for column in self.all if column not in inputs]
        if assertions := assertion_columns(free):
            return assertions[0]
        # In TRL's unpaired preferences, "label" says whether the completion is a good one.
        if self.first("prompt") and (completion := self.first("completion")) in free:
            return completion
        return self._known(free, names.TARGETS, "target")

    def _known_inputs(self, free: list[str], target: str | None) -> list[str]:
        if target is not None and assertion_columns([target]):
            variables = [column for column in free if not column.startswith("__")]
            if len(variables) > 1:
                raise self.error("The prompt that joins these variables is not in the file.")
            return variables
        # An instruction or a passage is a part of the input, which may have another.
        before = named(free, names.names("instruction")) + named(free, names.CONTEXTS)
        rest = [column for column in free if column not in before]
        ranks = names.INPUTS[:2] if before else names.INPUTS
        known = self._known(rest, (names.CONVERSATIONS, *ranks), "input")
        if known is None:
            return before if self.first("instruction") in before else []
        # Many sets add a column "text" or "prompt" in which the others are already put together.
        return before if self._repeats(known, before) else [*before, known]

    def _repeats(self, column: str, others: list[str]) -> bool:
        pairs = zip(self._values(others[0]), self._values(column), strict=False) if others else ()
        contained = [part in whole for part, whole in pairs]
        return plain(column) != "input" and bool(contained) and all(contained)

    def _known(self, free: list[str], ranks: Ranks, role: str) -> str | None:
        found = best_named(free, ranks)
        if len(found) > 1:
            raise self.error(f"The {role} could be {' or '.join(map(quoted, found[:_LISTED]))}.")
        return found[0] if found else None

    def _values(self, column: str) -> list[str]:
        values = []
        for row in self.sample:
            with suppress(RowError):
                values.append(as_text(row.cells.get(column)))
        return [value for value in values if value]

    def _holds_content(self, column: str) -> bool:
        if plain(column) in names.BOOKKEEPING or column.lower().endswith(("_id", " id")):
            return False
        values = self._values(column)
        counts = any(values == [str(n + start) for n in range(len(values))] for start in (0, 1))
        constant = len(self.sample) > 2 and len(set(values)) == 1
        return bool(values) and not constant and not (counts and column.isdecimal())

    def _is_label_of(self, label: str, text: str) -> bool:
        """Whether one column is short and repeats, while the other is longer and does not."""
        labels, texts = self._values(label), self._values(text)
        short = fmean(map(len, labels)) < min(40, fmean(map(len, texts)))
        return short and 2 * len(set(labels)) <= len(labels) < 1.25 * len(set(texts))
