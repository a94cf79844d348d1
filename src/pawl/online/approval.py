"""Decides when users' words may be shared with other users, as examples or training data.

They may once a person has approved them, or a PII recogniser has replaced the names in them. Until
then they stay in the traffic store, which the loop does not read.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.messages import Message, Tool, assistant, user
from pawl.core.record import Record
from pawl.core.tasks import CLEARED, FEEDBACK, SetName, Task
from pawl.engine.files import locate
from pawl.engine.installed import require_engine
from pawl.gate.amendments import contract_in_force
from pawl.online.recorder import Recorder
from pawl.online.splits import hashed_split
from pawl.online.traffic import SOURCE, UNAPPROVED, TrafficRow, TrafficStore, tasks_of
from pawl.project import intake, sets
from pawl.project.runtime import Runtime
from pawl.store.store import Store
from pawl.tasks.masking import adds_pii, said_in, substituting
from pawl.tasks.ner import EntityRecogniser, Tagger


class Pending(Record):
    """Shows all the text that one piece of feedback would share."""

    id: str
    """The id to approve or reject. It changes when the feedback does, so an approval is always of
    what was shown."""
    kind: str
    """`like`, `correction`, `dislike` or `comment`."""
    messages: tuple[Message, ...]
    """The request."""
    tools: tuple[Tool, ...]
    """The tools that the caller sent."""
    answer: Message
    """The reference, or the disliked reply. It is empty for a comment alone."""
    comment: str = ""
    """What the user said about the reply."""
    variables: dict[str, str] = {}
    """The values for the template."""


def assign_splits(
    runtime: Runtime, waiting: Sequence[TrafficRow], known: Mapping[SetName, Sequence[Task]]
) -> dict[int, SetName]:
    """Returns the set for each turn's tasks, by its `seq`. A user's feedback stays in one set.

    An untrusted caller may be many people, or one under many names, so it gets only practice. So
    does a user whose dislike or comment is to teach, unless their feedback judges already.
    """
    rules = contract_in_force(runtime.store).tasks
    sealed_share = rules.renew if "correction" in rules.sources else 0
    usable = (s for s in waiting if s.review != "rejected" and _is_usable(runtime, s))
    teaching = {stored.unit for stored in usable if stored.kind == "dislike" or stored.comment}
    teaching -= {task.unit for task in (*known["dev"], *known["sealed"])}
    teaching |= {task.unit for task in known["practice"]}  # Such as from before a key was trusted.
    return {
        stored.seq: hashed_split(stored.unit, runtime.config.seed, sealed_share)
        if stored.trusted and stored.unit not in teaching
        else "practice"
        for stored in waiting
    }


def fit_for(split: SetName, tasks: list[Task]) -> list[Task]:
    """Returns what that set may have of a turn's tasks. Dislikes and comments never judge.

    A disliked turn was chosen because the live pair did badly on it, so on such turns any change
    would look like a gain.
    """
    if split == "practice":
        return tasks
    return [task.model_copy(update={"comments": ()}) for task in tasks if task.references]


def repeated_likes(
    store: Store, waiting: Sequence[TrafficRow], known: Mapping[SetName, Sequence[Task]]
) -> set[int]:
    """Returns the `seq` of each like that adds nothing to the tasks from files.

    A workspace that was made from a log has all its likes, and nobody need read them again.
    """
    closed = (*known["dev"], *known["sealed"], *(t for t in known["practice"] if t.references))
    ids, shared = {task.id for task in closed if FEEDBACK not in task.fields}, shared_by_rows(store)
    likes = (stored for stored in waiting if stored.kind == "like" and not stored.comment)
    return {s.seq for s in likes if ids.issuperset(task.id for task in shared.strip(tasks_of(s)))}


def shared_by_rows(store: Store) -> intake.SharedContext:
    """Returns the system message and tools that the workspace's first tasks had in common."""
    return intake.SharedContext.model_validate(store.history.init().event.shared)


def review(runtime: Runtime, recorder: Recorder, limit: int | None) -> list[Pending]:
    """Returns the oldest feedback that waits for approval, and marks it as listed."""
    recorder.offer_to_judge()
    shared = shared_by_rows(runtime.store)
    awaiting = islice(_awaiting(runtime, recorder.traffic), limit)
    found = [_pending(*shared.strip([task])) for task in awaiting]
    recorder.traffic.review((each.id for each in found), "listed")
    return found


def uncleared(store: Store) -> list[Pending]:
    """Returns the tasks from feedback that neither a person nor a recogniser has cleared."""
    tasks = (*sets.load_set(store, "practice"), *sets.load_set(store, "dev"))
    return [_pending(t) for t in tasks if FEEDBACK in t.fields and CLEARED not in t.fields]


def decide(
    traffic: TrafficStore, ids: Collection[str] | None, decision: Literal["approved", "rejected"]
) -> int:
    """Approves or rejects feedback. With no `ids`, it decides all that a review has listed."""
    waiting = {stored.mark: stored.review for stored in traffic.undecided()}
    if ids is None:
        ids = [feedback_id for feedback_id, state in waiting.items() if state == "listed"]
    if unknown := [each for each in ids if each not in waiting]:
        raise InputError(
            f"no feedback with the id {unknown[0][:80]!r} is waiting",
            mend="Its user may have changed it. `pawl traffic review` lists what waits.",
        )
    return traffic.review(set(ids), decision)


def load_recogniser(runtime: Runtime) -> EntityRecogniser | None:
    """Loads the PII recogniser. Returns None if `ner_models` is empty or one is unavailable."""
    try:
        taggers = [_tagger(runtime, name) for name in runtime.config.traffic.ner_models]
    except InputError as error:
        runtime.progress.note(f"Feedback waits for approval, since {error.cause}.")
        return None
    return EntityRecogniser(taggers) if taggers else None


def deidentified(
    tasks: Sequence[Task], recogniser: EntityRecogniser, secret: bytes, labels: Collection[str]
) -> list[Task] | None:
    """Returns one turn's tasks with substitutes for all the PII that the recogniser finds.

    It returns None where a person must look: the language is unknown, the caller's tools would
    change, or an answer names what its request does not, and so would be made wrong by a
    substitute.
    """
    last = tasks[-1]
    answers = [*last.disliked, *(r for r in last.references if r.text() not in labels)]
    prose = [
        *(m.text() for m in (*last.request.messages, *answers)),
        *last.request.variables.values(),
    ]
    # A comment may be in another language than its turn.
    if not all(map(recogniser.knows_language, ("\n".join(prose), *last.comments))):
        return None
    said = [*said_in(last.request), *answers, *map(user, last.comments)]
    masker, done = substituting(secret, said, recogniser.find), []
    for task in tasks:
        request, references = masker.request(task.request), []
        if request.tools != task.request.tools:
            return None
        for answer in task.references:
            if answer.text() not in labels and adds_pii(answer, task.request, recogniser.find):
                return None
            references.append(answer if answer.text() in labels else masker.message(answer))
        masked = {
            "request": request,
            "references": tuple(references),
            "comments": tuple(masker.message(user(text)).content for text in task.comments),
            "disliked": tuple(map(masker.message, task.disliked)),
        }
        done.append(task.model_copy(update=masked))
    return done


def _awaiting(runtime: Runtime, traffic: TrafficStore) -> Iterator[Task]:
    """Yields the last task of each turn that needs approval. Only the gate reads what is sealed."""
    waiting = list(traffic.undecided())
    known = {name: sets.load_set(runtime.store, name) for name in sets.NAMES}
    splits = assign_splits(runtime, waiting, known)
    repeated = repeated_likes(runtime.store, waiting, known)
    for stored in (stored for stored in waiting if stored.seq not in repeated):
        if stored.review not in ("", "listed") or not _is_usable(runtime, stored):
            continue
        # A correction may yet be moved to practice, so its comment is shown whatever its set.
        split, tasks = splits[stored.seq], tasks_of(stored)
        if fit_for(split, tasks) and (stored.state == UNAPPROVED or split != "sealed"):
            yield tasks[-1]


def _is_usable(runtime: Runtime, stored: TrafficRow) -> bool:
    """Tells whether feedback gives the shared pair a task that can be scored."""
    is_scored = stored.reference or runtime.config.has_judge(stored.turn.specialist)
    return bool(is_scored and not stored.turn.apart and tasks_of(stored))


def _pending(task: Task) -> Pending:
    return Pending(
        id=task.fields[FEEDBACK],
        kind=task.fields[SOURCE],
        messages=task.request.messages,
        tools=task.request.tools,
        answer=next(iter(task.references or task.disliked), assistant()),
        comment="\n".join(task.comments),
        variables=task.request.variables,
    )


def _tagger(runtime: Runtime, name: str) -> Tagger:
    """Returns a model's entity tagger, cached because held feedback is read again and again."""
    require_engine("recognising names")
    files, tags = locate(name, root=runtime.root), runtime.store.cache("entities")

    def tag(text: str) -> list[tuple[int, int, dict[str, float]]]:
        if (found := tags.get(key := digest([files.digest, text]))) is None:
            tags.put(key, found := json.dumps(_model(files.folder)(text)).encode())
        return [(start, end, odds) for start, end, odds in json.loads(found)]

    return tag


@cache
def _model(folder: Path) -> Tagger:
    from pawl.engine.encoders import EntityTagger

    return EntityTagger(folder).tag
