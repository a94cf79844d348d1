"""Turns users' feedback into practice, dev and sealed tasks.

`ingest_feedback` takes each waiting piece of feedback through the same steps: choose its set,
validate it, clear it for sharing, resolve conflicts, and apply the quotas. Each piece ends up
taken, held for later, or left out, with a reason that `pawl traffic show` prints.
"""

import hmac
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache

from pawl.agent.schemas import argument_error
from pawl.core.errors import InputError
from pawl.core.harness import Harness, Specialist
from pawl.core.messages import assistant, same_answer
from pawl.core.prompts import variables_of
from pawl.core.tasks import CLEARED, FEEDBACK, SPECIALIST, SetName, Task, mixing_order
from pawl.core.templates import find_name
from pawl.core.users import OWNER
from pawl.gate.contract import Contract
from pawl.improve.first_harness import cover, unwritable, with_tools_called
from pawl.improve.proposals import changed
from pawl.online import approval
from pawl.online.recorder import Recorder
from pawl.online.splits import KNOWN, DuplicateIndex, user_quotas
from pawl.online.traffic import (
    CORRECTED,
    HELD,
    LEFT,
    NO_JUDGE,
    SOURCE,
    TAKEN,
    UNAPPROVED,
    TrafficRow,
    TrafficStore,
    tasks_of,
)
from pawl.project import contracts, owners, sets
from pawl.project.corrections import CorrectionCheck
from pawl.project.runtime import Runtime
from pawl.tasks.checkers.load import check_references
from pawl.tasks.checkers.table import ENVIRONMENT, checker_kind
from pawl.tasks.masking import adds_pii

_LONGEST_LABEL = 200

BATCH = 30
"""The fewest users in a batch of sealed tasks. Each batch is one more chance of a false release."""
_REQUEST = "pawl.request"
"""In `Task.fields`: a keyed digest of the turn's request, the same however it was cleared."""

_Sets = dict[SetName, list[Task]]


@dataclass
class _Item:
    """Follows one piece of feedback through an ingestion."""

    stored: TrafficRow
    split: SetName
    request: str
    tasks: list[Task]
    state: str = ""
    """Empty while it may still be taken."""


class UnusableFeedbackError(Exception):
    """Says, in a phrase, why a piece of feedback cannot become a task."""


@dataclass(frozen=True)
class ReferenceValidator:
    """Checks that a reference from feedback is one that its specialist could learn."""

    harness: Harness
    first: str
    """The specialist of a task that names none."""
    checker: Callable[[str], str]
    """By specialist."""
    has_labels: Callable[[Specialist], bool]
    variables: Callable[[str], Sequence[str]]
    """By specialist: those that its tasks have, any of which a later template may name."""
    _spelt: dict[str, str] = field(default_factory=dict)
    """Users type a new label in many ways, and the first is kept."""

    def validate(self, task: Task) -> Task:
        """Returns the task with its specialist, its checker and its label's own spelling.

        Raises `UnusableFeedbackError` if the reference cannot be learnt.
        """
        part = self._specialist(task)
        for name in (*variables_of(part), *self.variables(part.name)):
            if not find_name(name, task.request.variables):
                raise UnusableFeedbackError(f"its request lacks the variable {name}")
        if not task.references:
            return _with_field(task, SPECIALIST, part.name)
        reference = task.references[0]
        if adds_pii(reference, task.request):
            raise UnusableFeedbackError("its answer holds personal data that the request does not")
        if self.has_labels(part) and not reference.calls:
            plain, label = _plain(reference.content), reference.content.strip()
            label = _labels(part).get(plain) or self._spelt.setdefault(plain, label)
            if label not in part.constraint.labels and ("\n" in label or label[_LONGEST_LABEL:]):
                raise UnusableFeedbackError("its answer is no label")
            reference = assistant(label)
        spec, own = self.checker(part.name), ""
        if checker_kind(spec).reference != "answer":
            own = "tool-call" if reference.calls else "similarity"  # Those read no answer.
        elif reference.calls and not checker_kind(spec).compares_calls:
            own = "tool-call"
        fields = task.fields | {SPECIALIST: part.name}
        task = changed(task, references=(reference,), checker=own, fields=fields)
        try:
            check_references(spec, [task])
        except InputError:
            raise UnusableFeedbackError("the checker cannot read its answer") from None
        if self._is_forbidden(part, task):
            raise UnusableFeedbackError("its answer does not fit the schema")
        return task

    def new_answers(self, task: Task) -> set[tuple[str, str]]:
        """Returns the labels and tools in a task's reference that its specialist lacks."""
        name = task.owner or self.first
        part = next((s for s in self.harness.specialists if s.name == name), None)
        if part is None or not task.references:
            return set()
        if (reference := task.references[0]).calls:
            known = {tool.name for tool in task.request.tools or part.tools}
            names = (
                set() if self.has_live_tools else {call.name for call in reference.calls} - known
            )
        elif self.has_labels(part):
            label = reference.content.strip()
            self._spelt.setdefault(_plain(label), label)
            names = set() if label in part.constraint.labels else {label}
        else:
            names = set()
        return {(part.name, name) for name in names}

    @property
    def has_live_tools(self) -> bool:
        """Tells whether the pair has tools whose schemas are known only once they are started."""
        started = self.harness.equipment.python or self.harness.equipment.servers
        return bool(started) or self.checker(self.first) == ENVIRONMENT

    def _specialist(self, task: Task) -> Specialist:
        """Returns the specialist whose label or tool the reference is, even if misrouted."""
        parts = {part.name: part for part in self.harness.specialists}
        if (own := parts.get(task.owner or self.first)) is None:
            raise UnusableFeedbackError("its specialist is not in the live pair")
        if not task.references:
            return own
        reference = task.references[0]
        given = {call.name for call in reference.calls} or {_plain(reference.content)}
        if task.request.tools or not (own.tools or own.constraint.labels or reference.calls):
            return own
        return next((part for part in (own, *parts.values()) if given <= _answers(part)), own)

    def _is_forbidden(self, part: Specialist, task: Task) -> bool:
        tools = {tool.name: tool for tool in task.request.tools or part.tools}
        calls = (call for call in task.references[0].calls if call.name in tools)
        if any(argument_error(call, tools[call.name]) for call in calls):
            return True
        if self.has_live_tools or part.constraint.kind not in ("json", "tools"):
            return False
        free = changed(part, constraint=changed(part.constraint, quoted=()))
        return bool(unwritable(cover(with_tools_called(free, [task]), [task]), [task]))


def ingest_feedback(runtime: Runtime) -> dict[SetName, int]:
    """Adds the waiting feedback to the task sets, and returns how many tasks each gained.

    The caller holds the write lock.
    """
    store = runtime.store
    with closing(Recorder(store, runtime.config)) as recorder:
        recorder.offer_to_judge()
        recorder.expire()
        traffic = recorder.traffic
        if not (waiting := list(traffic.undecided())):
            return {}
        contract = contracts.accepted(runtime.root, store)
        known = {name: sets.load_set(store, name) for name in sets.NAMES}
        gone = {name: sets.withdrawn(store, name) for name in sets.NAMES}
        present = {task.fields.get(FEEDBACK, "") for part in known.values() for task in part}
        latest = {stored.mark.partition(".")[0]: stored.mark for stored in waiting}
        stale = {
            feedback_id
            for feedback_id in present
            if latest.get(feedback_id.partition(".")[0], feedback_id) != feedback_id
        }

        items = _items(runtime, traffic, waiting, present, known)
        replaces = _replaced_tasks(
            runtime, items, [t for s in (known, gone) for p in s.values() for t in p]
        )
        _keep_from_judging(items)
        _clear(runtime, traffic, items, known)
        _prefer_corrections(traffic, items)
        replaced = {m for item in items if not item.state for m in replaces[item.stored.seq]}
        stale |= replaced & present

        # Nothing is sealed a second time. A correction may teach what a sealed like got wrong.
        known["sealed"] += gone["sealed"]
        for name, tasks in known.items():
            out = replaced if name == "sealed" else stale
            known[name] = [task for task in tasks if task.fields.get(FEEDBACK) not in out]
        new = _assign(runtime, [item for item in items if not item.state], known, contract)
        if stale or any(new.values()):
            sets.add_sets(store, new, "correction", withdraws=sorted(stale))
            counts = "{:,} practice, {:,} dev and {:,} sealed".format(*map(len, new.values()))
            runtime.progress.note(f"Feedback gave {counts} tasks. See `pawl traffic show`.")
        traffic.set_states((item.stored, item.state) for item in items)
        _report_not_taken(runtime, items)
        return {name: len(tasks) for name, tasks in new.items()}


def validator(runtime: Runtime) -> ReferenceValidator:
    """Returns the validator of references for the live pair."""
    harness = runtime.pairs.harness(runtime.store.history.live())
    first = owners.first(runtime.store, runtime.pairs)
    check = CorrectionCheck(runtime)
    closed = {part.name: check.has_labels(part) for part in harness.specialists}
    return ReferenceValidator(
        harness,
        first,
        lambda name: runtime.config.data_of(name).checker,
        lambda part: closed[part.name],
        lambda name: runtime.config.data_of(name).columns,
    )


def _items(
    runtime: Runtime,
    traffic: TrafficStore,
    waiting: Sequence[TrafficRow],
    present: set[str],
    known: _Sets,
) -> list[_Item]:
    """Converts each piece of feedback to tasks, and chooses their set by its user."""
    shared, items = approval.shared_by_rows(runtime.store), []
    splits = approval.assign_splits(runtime, waiting, known)
    repeated = approval.repeated_likes(runtime.store, waiting, known)
    for stored in waiting:
        request = _request_key(traffic, stored)
        tasks = [_with_field(task, _REQUEST, request) for task in shared.strip(tasks_of(stored))]
        items.append(item := _Item(stored, splits[stored.seq], request, tasks))
        if stored.mark in present:  # The last ingestion was cut short.
            item.state = TAKEN
        elif stored.review == "rejected":
            item.state = f"{LEFT}a person rejected it"
        elif stored.turn.apart or not tasks:
            item.state = LEFT + (stored.turn.apart or "it gives no reference")
        elif not (stored.reference or runtime.config.has_judge(stored.turn.specialist)):
            item.state = NO_JUDGE
        elif stored.seq in repeated:
            item.state = LEFT + KNOWN
    return items


def _replaced_tasks(
    runtime: Runtime, items: Sequence[_Item], earlier: Sequence[Task]
) -> Mapping[int, list[str]]:
    """Returns, for each correction, the feedback ids of the earlier tasks that it replaces.

    Those are likes of another answer to the same request, and its own user's other corrections. The
    pair may have learnt them, so a correction that replaces one is sent to practice.
    """
    by_a_person = {name for each in sets.NAMES for name in sets.corrections(runtime.store, each)}
    by_request, found = defaultdict[str, list[Task]](list), defaultdict[int, list[str]](list)
    for task in (t for t in earlier if FEEDBACK in t.fields and t.id not in by_a_person):
        by_request[task.fields.get(_REQUEST, task.id)] += [task] if task.references else []
    for item in (item for item in items if not item.state and item.stored.is_corrected):
        [own], token = item.tasks, item.stored.mark.partition(".")[0]
        for task in (*by_request[item.request], *by_request[own.id]):
            same_user = (task.unit, task.fields.get(OWNER)) == (own.unit, own.fields.get(OWNER))
            yields = task.fields.get(SOURCE) == "like" or same_user
            differs = not same_answer(task.references[0], own.references[0])
            if yields and differs and not task.fields[FEEDBACK].startswith(token):
                found[item.stored.seq].append(task.fields[FEEDBACK])
                item.split = "practice"
    return found


def _keep_from_judging(items: Sequence[_Item]) -> None:
    """Takes dislikes and comments out of what goes to dev or is sealed."""
    for item in (item for item in items if not item.state):
        item.tasks = approval.fit_for(item.split, item.tasks)
        if not item.tasks:
            item.state = f"{LEFT}its user's feedback judges pairs, and so cannot teach them"


def _clear(runtime: Runtime, traffic: TrafficStore, items: Sequence[_Item], known: _Sets) -> None:
    """Holds what may not be shared yet, and leaves out what could not be learnt."""
    references, check = validator(runtime), CorrectionCheck(runtime)
    users_by_answer: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for task in (task for part in known.values() for task in part if task.references):
        for new_answer in references.new_answers(task):
            users_by_answer[new_answer].add(task.unit)
    recogniser = cache(lambda: approval.load_recogniser(runtime))
    labels = cache(
        lambda: {each for part in references.harness.specialists for each in check.labels(part)}
    )

    def cleared(item: _Item) -> list[Task] | None:
        is_approved = item.stored.review == "approved"
        if item.split == "sealed" or is_approved:
            tasks = [*map(references.validate, item.tasks)]
            return [_with_field(t, CLEARED, "approval") for t in tasks] if is_approved else tasks
        # A recogniser finds personal data, not wrong answers, so it speaks for no unknown caller.
        if not item.stored.trusted or (found := recogniser()) is None:
            return None
        tasks = [*map(references.validate, item.tasks)]
        try:
            masked = approval.deidentified(tasks, found, traffic.secret, labels())
            return masked and [
                _with_field(references.validate(t), CLEARED, "recogniser") for t in masked
            ]
        except (
            UnusableFeedbackError
        ):  # It was fit before the substitutes, so a person may still approve it.
            return None

    for item in (item for item in items if not item.state):
        try:
            if (tasks := cleared(item)) is None:
                item.state = UNAPPROVED
                continue
        except UnusableFeedbackError as reason:
            item.state = f"{LEFT}{reason}"
            continue
        item.tasks = [*map(_with_cells, tasks)]
        for new_answer in (each for task in tasks for each in references.new_answers(task)):
            users_by_answer[new_answer].add(item.stored.unit)
    for item in (item for item in items if not item.state):
        new_answers = (each for task in item.tasks for each in references.new_answers(task))
        if any(
            len(users_by_answer[each]) < runtime.config.traffic.new_answer_users
            for each in new_answers
        ):
            item.state = f"{HELD}too few users have given its new label or tool"


def _prefer_corrections(traffic: TrafficStore, items: Sequence[_Item]) -> None:
    """Resolves conflicts on one request: a correction beats a like, and a later one an earlier."""
    states = {item.stored.seq: item.state for item in items}
    corrections = defaultdict(list)
    for stored in traffic.where(f"rating IS NOT NULL AND {CORRECTED} AND review != 'rejected'"):
        if stored.is_corrected and not stored.turn.apart:
            corrections[_request_key(traffic, stored)].append(stored)
    for item in (item for item in items if not item.state):
        own, answer = item.stored, item.stored.reference
        better = [
            states.get(other.seq, TAKEN)
            for other in corrections[item.request]
            if answer and other.reference and not same_answer(other.reference, answer)
            if not own.is_corrected
            or ((other.unit, other.owner) == (own.unit, own.owner) and other.seq > own.seq)
        ]
        if better and all(state == UNAPPROVED for state in better):
            item.state = f"{HELD}a correction of the same request waits for approval"
        elif better:
            item.state = f"{LEFT}a correction of the same request replaces it"


def _assign(runtime: Runtime, items: Sequence[_Item], known: _Sets, contract: Contract) -> _Sets:
    """Places the tasks in their sets, skipping duplicates and keeping to each user's quota.

    Practice goes first, since of two users' near duplicates that one is worth more.
    """
    first, share = owners.first(runtime.store, runtime.pairs), runtime.config.traffic.user_share
    duplicates = DuplicateIndex(known, (task for item in items for task in item.tasks))
    new: _Sets = {name: [] for name in sets.NAMES}
    practice = defaultdict[str, list[Task]](list)
    for task in known["practice"]:
        practice[task.id].append(task)
    for name in sets.NAMES:
        fitting, is_practice = [], name == "practice"
        for item in (item for item in items if item.split == name):
            additions = [_addition(task, practice[task.id]) for task in item.tasks if is_practice]
            reasons = [duplicates.clash(task, name) for task in item.tasks]
            item.tasks = [t for t, reason in zip(item.tasks, reasons, strict=True) if not reason]
            item.tasks += filter(None, additions)
            item.state = "" if item.tasks else LEFT + reasons[-1]
            fitting += [item] if item.tasks else []
            for task in item.tasks:
                duplicates.add(task, name)
                practice[task.id].append(task)
        had = owners.by_owner(known[name], first)
        offered = owners.by_owner((task for item in fitting for task in item.tasks), first)
        quotas = {part: user_quotas(had[part], tasks, share) for part, tasks in offered.items()}
        few = len({item.stored.unit for item in fitting}) < max(BATCH, contract.min_tasks)
        for item in fitting:
            wanted = Counter(task.owner for task in item.tasks)
            if name == "sealed" and few:
                item.state = f"{HELD}too few users for a batch of sealed tasks"
            elif any(quotas[part][item.stored.unit] < count for part, count in wanted.items()):
                item.state = f"{HELD}its user has given their share"
            else:
                for part, count in wanted.items():
                    quotas[part][item.stored.unit] -= count
                item.state = TAKEN
                new[name] += item.tasks
        new[name].sort(key=mixing_order)
    return new


def _addition(task: Task, same: Sequence[Task]) -> Task | None:
    """Returns what feedback adds to the practice tasks that have its request already, if anything.

    It is stored beside them, so that it can be withdrawn alone. `sets.joined` makes them one.
    """
    if task.references and any(each.references for each in same):
        if not task.comments:
            return None
        task = changed(_with_field(task, SOURCE, "comment"), references=(), checker="")
    is_new = task.references or task.comments or task.disliked
    return task if same and is_new else None


def _report_not_taken(runtime: Runtime, items: Sequence[_Item]) -> None:
    if count := sum(item.state == UNAPPROVED for item in items):
        runtime.progress.note(
            f"Feedback that waits for approval: {count:,}. `pawl traffic review`."
        )
    if count := sum(item.state.startswith(LEFT) and bool(item.stored.kind) for item in items):
        runtime.progress.note(
            f"Feedback that was left out: {count:,}. `pawl traffic show` says why."
        )


def _answers(part: Specialist) -> set[str]:
    return {*_labels(part), *(tool.name for tool in part.tools)}


def _labels(part: Specialist) -> dict[str, str]:
    return {_plain(label): label for label in part.constraint.labels}


def _plain(label: str) -> str:
    return " ".join(label.casefold().split())


def _request_key(traffic: TrafficStore, stored: TrafficRow) -> str:
    return hmac.digest(traffic.secret, stored.turn.request.to_bytes(), "sha256").hex()[:32]


def _with_cells(task: Task) -> Task:
    """Gives a task its request's variables as fields, as a row's cells are for a user's checker."""
    cells = {k: text for k, text in task.request.variables.items() if not k.startswith("pawl.")}
    return task.model_copy(update={"fields": cells | task.fields})


def _with_field(task: Task, name: str, value: str) -> Task:
    return task.model_copy(update={"fields": task.fields | {name: value}})
