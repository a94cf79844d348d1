"""A task's id is remembered, and a copy that is changed gets its own."""

import pickle

from pawl.core.messages import Request, user
from pawl.core.tasks import Task


def test_a_remembered_id_follows_no_copy_and_changes_no_comparison():
    task, twin = (Task(request=Request(messages=(user("one"),))) for _ in range(2))
    assert task.id == task.request.digest()
    changed = task.model_copy(update={"request": Request(messages=(user("two"),))})
    assert changed.id == changed.request.digest() != task.id
    assert task == twin == pickle.loads(pickle.dumps(task))
    assert task.to_bytes() == twin.to_bytes()
