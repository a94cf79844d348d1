"""The example pool: taught tasks, ready to be found again."""

from pawl.core.harness import Example, Examples
from pawl.improve.budget import Deadline
from pawl.improve.lab import Lab

MAX_POOL = 20_000
_MAX_CHARACTERS = 4000
_AT_ONCE = 256


def gather(lab: Lab, deadline: Deadline) -> Examples:
    """With the embedder, unless the time allows too little of the pool to be embedded."""
    pool = tuple(
        Example(input=task.request.user_text(), answer=task.references[0])
        for task in lab.taught[:MAX_POOL]
        # An example is one question and its answer, so it must need no other context.
        if [m.role for m in task.request.messages if m.role != "system"] == ["user"]
        and not task.request.tools
        and len(task.request.user_text()) + len(task.references[0].text()) <= _MAX_CHARACTERS
    )
    if not pool or (model := lab.embedder()) is None:
        return Examples(pool=pool)
    embedder, done = lab.embedders(model), 0
    while done < len(pool) and deadline.left:
        embedder.embed([example.input for example in pool[done : done + _AT_ONCE]])
        done = min(len(pool), done + _AT_ONCE)
        lab.progress.update("Embedding examples", done / len(pool), f"{done}/{len(pool)}")
    if done < len(pool) / 2:
        return Examples(pool=pool)
    return Examples(pool=pool[:done], embedder=model)
