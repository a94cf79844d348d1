"""Says how this workspace can get its first right answers, when no attempt passes."""

import os
import shlex
from collections.abc import Iterator, Sequence

from pawl.core.tasks import Scenario, Task
from pawl.project.config import CONFIG
from pawl.project.runtime import Runtime
from pawl.rollout.episode import opened

_TAUGHT = 20


def ways_out(runtime: Runtime, practice: Sequence[Task]) -> Iterator[str]:
    """Yields each thing to try, with its command, the cheapest first."""
    settings, root = runtime.config.improve, os.path.relpath(runtime.root)
    pawl = "pawl" if root == "." else f"pawl -C {shlex.quote(root)}"
    if settings.method == "grpo":
        yield (
            'GRPO learns only from the pair\'s own tries. Begin with method = "passing" under '
            f"[improve] in {CONFIG}, and one of these."
        )
    drawn = [task for task in practice if task.instance]
    if drawn and runtime.config.app:  # Solutions and transcripts hold none of its prompts.
        yield "Explain the task in your application's prompts, and run `pawl commit`."
    elif drawn:
        yield _solutions(runtime, drawn)
        yield f"Add transcripts of right episodes, as chat JSON Lines: `{pawl} tasks add FILE`."
    else:
        yield (
            f"Let the loop read right answers: `{pawl} tasks add FILE` with new rows, or make the "
            "workspace again with a larger `--teach N`."
        )
    named = [name for name, each in runtime.config.endpoints.items() if each.model]
    model = next(filter(None, (settings.reflector, settings.writer, *named)), "self")
    if settings.teacher:
        yield f"Name a stronger teacher than {settings.teacher}, or explain the task in the prompt."
    elif model != "self":
        yield (
            f'Have {model} attempt the tasks, which it does not now: set teacher = "{model}" under '
            f"[improve] in {CONFIG}."
        )
    else:
        yield (
            f'Have a stronger model attempt the tasks: set teacher = "NAME" under [improve] in '
            f"{CONFIG}, where NAME is an endpoint, a folder or a model on the hub."
        )


def _solutions(runtime: Runtime, drawn: Sequence[Task]) -> str:
    assert drawn[0].instance is not None
    file, _, name = drawn[0].instance.environment.rpartition(":")
    spec = shlex.quote(f"{os.path.relpath(runtime.root / file)}:{name}")
    count = max(_TAUGHT, 2 * sum(task.demonstrated for task in drawn))
    command = f"`pawl init NEW --env {spec} --teach {count}`"
    with opened(runtime.environment, drawn[0]) as scenario:
        if type(scenario).solution is Scenario.solution:
            return f"Give {name} a solution(self) that returns the right calls. Then: {command}."
    return f"Teach {name}.solution() for {count} tasks, in a new workspace: {command}."
