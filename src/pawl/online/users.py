"""Finds, moves and deletes what the traffic holds of one user, including their own corrections."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing

from pawl.agent.retrieval import Neighbours
from pawl.core.harness import Example
from pawl.core.messages import Request
from pawl.core.tasks import Task
from pawl.core.users import MemorySnapshot, owner, scoped
from pawl.online.traffic import TrafficRow, TrafficStore, tasks_of
from pawl.serving.keys import Key, Keys
from pawl.serving.responses import Responses
from pawl.store.store import Store
from pawl.store.users import Memories
from pawl.tasks.masking import adds_pii, rewritten, said_in, substituting
from pawl.tasks.words import leaves

_LATEST = 50
"""A user's latest corrections, among which examples for their next request are sought."""
_SHOWN = 3
"""Such corrections that are shown to the model at once."""
_ALIKE = 0.4
"""The share of their words that two requests must have in common."""
_LONGEST = 4000


def names_of(store: Store, user: str) -> list[str]:
    """Returns a user's name, and that name as each untrusted key would scope it."""
    return [user, *(scoped(key.name, user) for key in Keys(store.path).all() if key.user is None)]


def trust_key(store: Store, name: str) -> Key:
    """Trusts a key, and moves its users' turns and memories to their unscoped names.

    A memory that already exists under such a name stays.
    """
    key, memories, scope = Keys(store.path).trust(name), Memories(store.path), scoped(name, "")
    with closing(TrafficStore(store.path)) as traffic:
        traffic.trust(name)
    for old in (user for user in memories.users() if user.startswith(scope)):
        if memories.get(new := old.removeprefix(scope)) == MemorySnapshot():
            memories.change(new, lambda _, old=old: memories.get(old))  # type: ignore[misc]
            memories.change(old, lambda _: MemorySnapshot())
    return key


def forget_traffic(store: Store, user: str) -> int:
    """Deletes a user's turns, feedback and stored conversations. Returns the number of turns."""
    with closing(Responses(store.path)) as responses:
        responses.forget(user)
    with closing(TrafficStore(store.path)) as traffic:
        return traffic.forget(owner(user))


def erase_traffic(
    store: Store, holds: Callable[[str], bool] | None, feedback_ids: Collection[str]
) -> int:
    """Deletes each turn with a text that `holds` matches, or with one of these feedback ids."""
    tokens = {feedback_id.partition(".")[0] for feedback_id in feedback_ids}

    def is_erased(stored: TrafficRow) -> bool:
        is_marked = stored.mark.partition(".")[0] in tokens
        return is_marked or (holds is not None and any(map(holds, _texts(stored))))

    if not (holds or tokens):
        return 0
    with closing(Responses(store.path)) as responses, closing(TrafficStore(store.path)) as traffic:
        ids = {stored.id for stored in traffic.where("1") if is_erased(stored)}
        responses.erase(holds, ids)
        return traffic.erase(lambda stored: stored.id in ids)


def _texts(stored: TrafficRow) -> Iterator[str]:
    """Yields only what was said, since a role or a digest could match a phrase in every turn."""
    turn, feedback, shadow = stored.turn, stored.feedback, stored.shadow
    more = (feedback.correction if feedback else None, shadow.reply if shadow else None)
    said = (*turn.request.messages, *turn.between, turn.reply, *filter(None, more))
    yield from (message.text() for message in said)
    yield stored.comment
    values = [call.arguments for message in said for call in message.calls]
    yield from turn.request.variables.values()
    values += [tool.to_json() for tool in turn.request.tools]
    yield from (text for key, text in leaves(values) if isinstance(text, str) and key != "type")


def corrections_of(store: Store, user: str) -> list[Task]:
    """Returns a user's corrections as tasks, for training their own adapter."""
    with closing(TrafficStore(store.path)) as traffic:
        rated = traffic.where("owner = ? AND rating IS NOT NULL", owner(user))
        own = (stored for stored in rated if stored.is_corrected and not stored.turn.is_episode)
        tasks = [task for stored in own for task in tasks_of(stored)]
    return [task for task in tasks if not adds_pii(task.references[0], task.request)]


def own_corrections(
    traffic: TrafficStore, user: str, request: Request, specialist: str
) -> Neighbours:
    """Returns the user's corrections of requests like this one, as few-shot examples.

    They take effect for that user at once, before anybody has approved them. The most similar come
    first, and then the newest. A similarity of 1 means the same request.
    """
    corrected = traffic.latest_corrections(owner(user), _LATEST)
    if not corrected or request.messages[-1].role != "user" or len(_said(request)) > _LONGEST:
        return []
    masker = substituting(traffic.secret, said_in(request))
    asked = _words(masker.request(request))

    def restored(name: str, text: str) -> str:
        for substitute, original in masker.originals.items():
            text = text.replace(substitute, original)
        return text

    found: dict[tuple[str, ...], tuple[Example, float]] = {}
    for stored in corrected:
        turn, answer, words = stored.turn, stored.reference, _words(stored.turn.request)
        share = len({*words} & {*asked}) / max(1, len({*words, *asked}))
        if answer is None or share < _ALIKE or turn.specialist != specialist or turn.between:
            continue
        answer = rewritten(answer, restored)
        # A substitute that this request does not explain could be copied into a real call.
        if not adds_pii(answer, request) and len(answer.text()) <= _LONGEST:
            said = restored("", turn.request.user_text())
            variables = {name: restored("", text) for name, text in turn.request.variables.items()}
            example = Example(input=said, answer=answer, variables=variables)
            found.setdefault(words, (example, 1.0 if words == asked else min(share, 0.99)))
    return sorted(found.values(), key=lambda each: -each[1])[:_SHOWN]


def _said(request: Request) -> str:
    said = (message.content for message in request.messages if message.role == "user")
    return " ".join([*request.variables.values(), *said])


def _words(request: Request) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+|[^\w\s.,!?]", _said(request).casefold()))
