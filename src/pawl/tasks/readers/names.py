"""Lists the names that people give their columns, and matches columns against them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pawl.tasks.readers.rows import normal

Ranks = Sequence[frozenset[str]]
"""Names, the most telling first. Two columns of one rank are ambiguous."""

_FILLER = re.compile(r"[\s_-]+")


@lru_cache(maxsize=4096)
def _plain_name(name: str) -> str:
    return _FILLER.sub("", normal(name)).casefold()


def plain(name: str) -> str:
    """Returns a name without case or separators: `Expected Output` matches `expected_output`."""
    # Every row repeats the same few names. Long texts are no names, and are not kept.
    return _plain_name(name) if len(name) < 64 else _plain_name.__wrapped__(name)


def names(words: str) -> frozenset[str]:
    """Returns the plain forms of the names in a text, which has spaces between them."""
    return frozenset(plain(word) for word in words.split())


CONVERSATIONS = names("messages conversations conversation")
CONTEXTS = names("context passage")
INPUTS: Ranks = (
    names(
        "input inputs input_text prompt question instruction query utterance problem request "
        "user_input user_message user_query user_prompt"
    ),
    names("text sentence message content body review comment tweet document article mr"),
    names("user human source src ctx goal stem question_stem"),
)
TARGETS: Ranks = (
    names(
        "target targets target_text expected expected_output expected_answer expected_response "
        "ideal ground_truth gold"
    ),
    names(
        "answer answers output outputs completion response reply chosen assistant label labels "
        "preferred_output chosen_response"
    ),
    names("correct_answer answer_key answer_index answer_idx correct_option correct_index"),
    names("category intent class sentiment summary translation solution ref reference references"),
)
PREFERRED = names("chosen preferred_output chosen_response")
BOOKKEEPING = names("id idx index key uuid uid no row unnamed:0 date time timestamp created_at")


def is_bookkeeping(column: str) -> bool:
    """Tells whether a column only numbers or dates its rows."""
    return plain(column) in BOOKKEEPING or column.lower().endswith(("_id", " id"))


def named(columns: Iterable[str], wanted: frozenset[str]) -> list[str]:
    """Returns the columns that have one of the wanted names."""
    return [column for column in columns if plain(column) in wanted]


def best_named(columns: Sequence[str], ranks: Ranks) -> list[str]:
    """Returns the columns of the best rank that has any."""
    return next((found for rank in ranks if (found := named(columns, rank))), [])


@dataclass(frozen=True)
class ColumnSpec:
    """The columns that a header is expected to name."""

    roles: tuple[frozenset[str], ...]
    """For each column, the names that it may have."""
    by_number: bool = False
    """Whether the user gave columns by their numbers, as for a file with no header."""
    bare: bool = False
    """Whether a text that stands alone is a row, with that text as its input."""

    def found_in(self, cells: Iterable[str]) -> int:
        """Counts the expected columns that these cells name."""
        present = {plain(cell) for cell in cells if len(cell) < 200}
        return sum(not role.isdisjoint(present) for role in self.roles)


def _are_numbers(flag: str) -> bool:
    return all(part.strip().isdecimal() for part in flag.split(","))


def task_column_spec(input: str | None, target: str | None, unanswered: bool = False) -> ColumnSpec:
    """Returns the columns to expect in a file of tasks, given `--input` and `--target`."""

    def role(flag: str | None, ranks: Ranks) -> frozenset[str]:
        if flag is None or _are_numbers(flag):
            return CONVERSATIONS.union(*ranks)
        parts = (flag, *flag.split(","))
        roots = (re.split(r"[.\[]", part)[0] for part in parts)
        return frozenset(plain(part) for part in (*parts, *roots) if part)

    by_number = any(flag is not None and _are_numbers(flag) for flag in (input, target))
    roles = role(input, INPUTS), role(target, TARGETS)
    bare = unanswered and target is None
    return ColumnSpec(roles[:1] if bare else roles, by_number, bare)
