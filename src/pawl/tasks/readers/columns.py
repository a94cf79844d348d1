"""Works out which columns hold the input and the target."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean

from pawl.core.errors import InputError
from pawl.tasks.readers import names
from pawl.tasks.readers.fields import is_annotations, paths_in, value_at
from pawl.tasks.readers.marks import is_verdict
from pawl.tasks.readers.names import Ranks, best_named, named, plain
from pawl.tasks.readers.promptfoo import assertion_columns
from pawl.tasks.readers.rows import RowError, TableRow, as_text, quoted

Variables = bool | tuple[str, ...]
"""The columns that go with each request: those that a template names, or with True all."""

_LISTED = 30
_OFFERS = names.names(
    "choices options tools functions function mc1_targets mc2_targets target_scores"
)
_THINKING = names.names("thinking thought thoughts reasoning reasoning_content chain_of_thought")
_PASSAGES = names.names("article story paragraph document premise sentence")
_ANNOTATIONS = names.names("annotations completions")
_BAD_ANSWERS = re.compile(
    r"(rejected|nonpreferred|dispreferred|distractor).*|(bad|wrong|incorrect|worse|negative)(answer|response|output|completion|reply)?s?"
)


def is_bad_answer(column: str) -> bool:
    """Tells if a column is named for wrong answers, so that it is never guessed to be anything."""
    return _BAD_ANSWERS.fullmatch(plain(column)) is not None


def _is_answer(column: str) -> bool:
    return any(plain(column) in rank for rank in (*names.TARGETS, _ANNOTATIONS))


@dataclass(frozen=True)
class Columns:
    """The columns of a file, as its first rows show them."""

    path: Path
    all: list[str]
    sample: Sequence[TableRow]
    nested: list[str] = field(default_factory=list)
    """The paths into cells that were named or guessed. They count as columns from then on."""
    variables: Variables = False
    """With any, a template or an application puts the columns together, and none are joined."""

    @cached_property
    def paths(self) -> list[str]:
        return [path for path in paths_in(self.sample) if path not in self.all]

    def add_path(self, path: str) -> str:
        """Makes a nested field a column of the sample."""
        if path not in self.all:
            self.all.append(path)
            self.nested.append(path)
            for row in self.sample:
                row.cells[path] = value_at(row.cells, path)
        return path

    def first(self, words: str) -> str | None:
        """Returns the first column that has one of these names."""
        return next(iter(named(self.all, names.names(words))), None)

    def flagged(self, flag: str, given: str) -> list[str]:
        """Returns the columns that a flag names: one, or several with commas between them."""
        for parts in ([given], given.split(",")):
            found = [column for part in parts if (column := self.find(part)) is not None]
            if len(found) == len(parts):
                return found
        raise self.error(f"{flag} names {quoted(given)}, and there is no such column.")

    def guess(self, inputs: list[str], target: str | None) -> tuple[list[str], str]:
        """Fills in the input or target that the user did not name, where that is safe."""
        if target is None:
            target = self.known_target(inputs)
        if not inputs:
            inputs = self._known_inputs([c for c in self.all if c != target], target)
        if not inputs:
            inputs = self._nested_inputs()
        rest = [c for c in self.all if c not in (*inputs, target) and self._holds_content(c)]
        # What holds a nested input or target is not itself the other of the two.
        rest = [c for c in rest if not any(path.startswith(f"{c}.") for path in self.nested)]
        if any(map(self._is_never_guessed, rest)):
            rest = []
        if inputs and isinstance(self.variables, tuple):  # A template never names the target.
            rest = [c for c in rest if plain(c) not in map(plain, self.variables)]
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
        """Guesses the input of a file that has no target."""
        if found := inputs or self._known_inputs(self.all, None) or self._nested_inputs():
            return found
        if len(rest := [column for column in self.all if self._holds_content(column)]) != 1:
            raise self.error("Cannot tell which column holds the input.")
        return rest

    def error(self, cause: str) -> InputError:
        """Returns an error that lists the columns."""
        mend = f"The columns are: {self.listed()}. Choose with --input COL and --target COL."
        return InputError(cause, file=self.path, mend=mend)

    def listed(self) -> str:
        """Names the columns, and the fields inside them, for a message."""
        more = f" and {len(self.all) - _LISTED:,} more" if len(self.all) > _LISTED else ""
        listed = ", ".join(map(quoted, self.all[:_LISTED])) or "none"
        inner = ", ".join(map(quoted, self.paths[:_LISTED]))
        return listed + more + (f". Inside them are: {inner}" if inner else "")

    def find(self, name: str) -> str | None:
        """Returns the column of this name, number or path."""
        if name in self.all:
            return name
        alike = named(self.all, frozenset([plain(name)]))
        numbered = {str(number): column for number, column in enumerate(self.all, 1)}
        if found := alike[0] if len(alike) == 1 else numbered.get(name.strip()):
            return found
        if any(value_at(row.cells, name.strip()) is not None for row in self.sample):
            return self.add_path(name.strip())
        return None

    def known_target(self, inputs: list[str]) -> str | None:
        """Returns the column whose name says that it is the target, if there is one."""
        free = [column for column in self.all if column not in inputs]
        if assertions := assertion_columns(free):
            return assertions[0]
        # In TRL's unpaired preferences, "label" says whether the completion is a good one.
        if self.first("prompt") and (completion := self.first("completion")) in free:
            return completion
        for column in named(free, _ANNOTATIONS):
            if any(is_annotations(row.cells.get(column)) for row in self.sample):
                return self._only([p for p in self.paths if p.startswith(f"{column}.")], "target")
        found = best_named(free, names.TARGETS)
        # Beside Alpaca's columns too, a "label" of true and false grades the output.
        if self.first("instruction") and sorted(map(plain, found)) == ["label", "output"]:
            label = self.first("label") or ""
            if is_verdict(label, self.values(label)):
                return self.first("output")
        # A list of "answers" beside the number of the right one is the options.
        if named(found, names.names("answers")) and (key := self._key_beside(free)):
            return key
        return self._known(free, names.TARGETS, "target")

    def _key_beside(self, free: list[str]) -> str | None:
        keys = named(free, names.TARGETS[2] | names.names("correct label answer"))
        are_flags = any(
            value.lower() in ("true", "false") for c in keys for value in self.values(c)
        )
        listed = all(value.startswith("[") for value in self.values(self.first("answers") or ""))
        return keys[0] if len(keys) == 1 and listed and not are_flags else None

    def _nested_inputs(self) -> list[str]:
        """Finds a nested field with an input's usual name, where no column has one."""
        leaves = {path: plain(path.rpartition(".")[2]) for path in self.paths}
        leaves = {p: leaf for p, leaf in leaves.items() if not _is_answer(p.partition(".")[0])}
        ranked = ([p for p, leaf in leaves.items() if leaf in rank] for rank in names.INPUTS[:2])
        # Label Studio keeps what was shown to the annotators in "data", under any name.
        shown = [path for path in leaves if path.startswith("data.") and self.first("annotations")]
        if (known := self._only(next(filter(None, ranked), shown), "input")) is None:
            return []
        holder = known.rpartition(".")[0]
        before = [
            p for p in leaves if p.rpartition(".")[0] == holder and leaves[p] in names.CONTEXTS
        ]
        return [*map(self.add_path, before), known][-1 if self.variables else 0 :]

    def _known_inputs(self, free: list[str], target: str | None) -> list[str]:
        found = self._parts_of_input(free, target)
        if self.variables and found[1:]:
            return named(found, names.names("instruction")) or found[-1:]
        return found

    def _parts_of_input(self, free: list[str], target: str | None) -> list[str]:
        if target is not None and assertion_columns([target]) and not self.variables:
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
        if plain(known) == "question" and not before:
            passages = [c for c in named(rest, _PASSAGES) if not self._repeats(c, [known])]
            return [*passages, known]
        # Many sets add a column "text" or "prompt" in which the others are already put together.
        return before if self._repeats(known, before) else [*before, known]

    def _repeats(self, column: str, others: list[str]) -> bool:
        pairs = zip(self.values(others[0]), self.values(column), strict=False) if others else ()
        contained = [part in whole for part, whole in pairs]
        return plain(column) != "input" and bool(contained) and all(contained)

    def _known(self, free: list[str], ranks: Ranks, role: str) -> str | None:
        return self._only(best_named(free, ranks), role)

    def _only(self, found: list[str], role: str) -> str | None:
        if len(found) > 1:
            raise self.error(f"The {role} could be {' or '.join(map(quoted, found[:_LISTED]))}.")
        return self.add_path(found[0]) if found else None

    def values(self, column: str) -> list[str]:
        """Returns a column's texts in the sample, without the empty ones."""
        values = []
        for row in self.sample:
            with suppress(RowError):
                values.append(as_text(row.cells.get(column)))
        return [value for value in values if value]

    def _is_never_guessed(self, column: str) -> bool:
        """Returns whether a column holds wrong answers, thinking, options or tools."""
        values = self.values(column)
        if plain(column) in _OFFERS:
            return all(value.startswith(("[", "{")) for value in values)
        return plain(column) in _THINKING or (
            is_bad_answer(column) and not is_verdict(column, values)
        )

    def _holds_content(self, column: str) -> bool:
        if names.is_bookkeeping(column):
            return False
        values = self.values(column)
        counts = any(values == [str(n + start) for n in range(len(values))] for start in (0, 1))
        constant = len(self.sample) > 2 and len(set(values)) == 1
        return bool(values) and not constant and not (counts and column.isdecimal())

    def _is_label_of(self, label: str, text: str) -> bool:
        """Tells if one column is short and repeats, while the other is longer and does not."""
        labels, texts = self.values(label), self.values(text)
        short = fmean(map(len, labels)) < min(40, fmean(map(len, texts)))
        return short and 2 * len(set(labels)) <= len(labels) < 1.25 * len(set(texts))
