"""Users of a scripted workspace, with no server between."""

import itertools
from contextlib import closing

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.episodes import Step
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import FEEDBACK
from pawl.core.users import owner
from pawl.online import few_shot
from pawl.online.ingest import ingest_feedback
from pawl.online.splits import hashed_split
from pawl.project import sets


def users(home, count):
    """Those whose feedback goes to that set."""
    names = (f"user {n}" for n in itertools.count())
    return list(
        itertools.islice((n for n in names if hashed_split(owner(n), 0, 0.3) == home), count)
    )


def visit(
    workspace,
    who,
    text,
    reply="fruit",
    *,
    turn=None,
    specialist="default",
    trusted=True,
    **feedback,
):
    order = TurnRequest(Request(messages=(user(text),)), user=who, trusted=trusted)
    message = assistant(reply) if isinstance(reply, str) else reply
    turn = {"steps": (Step(text=message.content),)} | (turn or {})
    finished = TurnResult(order, workspace.resolve("live"), specialist, message, **turn)
    with closing(workspace._recorder()) as recorder:
        recorder.record(finished)
    if feedback:
        workspace.feedback(order.id, **feedback)
    return order.id


def approve_all(workspace):
    workspace.review_feedback()
    workspace.approve_feedback()


def taken(workspace, *, approved=True):
    """By set: each request that came from feedback, with its reference."""
    if approved:
        approve_all(workspace)
    ingest_feedback(workspace._runtime)
    found = {name: sets.load_set(workspace._store, name) for name in sets.NAMES}
    return {
        name: {t.request.user_text(): t.references[0].text() for t in part if FEEDBACK in t.fields}
        for name, part in found.items()
    }


def update(workspace):
    approve_all(workspace)
    return few_shot.update(workspace._runtime, workspace._folder)


def stored_bytes(workspace):
    return b"".join(f.read_bytes() for f in (workspace.path / ".pawl").rglob("*") if f.is_file())
