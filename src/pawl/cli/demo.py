"""`pawl demo`: runs the loop on generated tasks, through the same API as anyone's data."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli import demo_tasks
from pawl.cli.options import AsJson
from pawl.cli.terminal import progress, say, say_json

if TYPE_CHECKING:
    from pawl.workspace import Workspace

_GENERATIONS = 2
# A budget in tokens makes the same choices on a fast machine as on a slow one.
_TOKENS = "140k"
_ROWS, _SEALED = 360, 100
# Four for each tool, and four for no tool.
_TAUGHT = 28
_INTRODUCTION = f"""\
Pawl improves a model at your task, and releases a change only when its gain is proven.

Here a small model must turn household requests into tool calls, and decline when no tool fits.
It is given the answers to {_TAUGHT} requests. On the others it learns only whether its own try was
right. {_SEALED} more are sealed: nothing learns from them, and the gate uses them to judge each of
{_GENERATIONS} generations. This takes a few minutes. After Ctrl-C, the same command resumes.
"""


def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to work.")] = Path(
        "pawl-demo"
    ),
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Limit the time, and not the tokens.")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="MODEL", help="As for init.")] = None,
    as_json: AsJson = False,
) -> None:
    """Two generations of a small tool-calling assistant, from 28 examples, on a CPU."""
    from pawl.cli import demo_text

    folder = context.obj / folder
    for line in _INTRODUCTION.split("\n"):
        progress.note(line)
    opened = context.with_resource(_open(folder, base))
    if len(opened.log()) == 1 or opened.status().interrupted:
        opened.improve(_GENERATIONS, budget=budget, tokens=None if budget else _TOKENS)
    else:
        progress.note(f"The demo has already run in {folder}. Delete that folder to run it again.")
    answers = [
        (question, opened.ask(question, "g0").message, opened.ask(question).message)
        for question in demo_tasks.QUESTIONS
    ]
    if as_json:
        shown = [
            {"input": q, "before": a.to_openai(), "after": b.to_openai()} for q, a, b in answers
        ]
        say_json({"log": [row.model_dump() for row in opened.log()], "answers": shown})
    else:
        say(*demo_text.verdicts(opened), *demo_text.answers(answers), *demo_text.next_steps(folder))


def _open(folder: Path, base: str | None) -> "Workspace":
    from pawl.project.config import CONFIG, DEFAULT_BASE
    from pawl.workspace import Workspace

    if (folder / CONFIG).exists():
        return Workspace(folder, progress=progress)
    with tempfile.TemporaryDirectory() as temporary:
        files = {
            "requests.jsonl": demo_tasks.rows(_ROWS, sealed=False),
            "sealed.jsonl": demo_tasks.rows(_SEALED, sealed=True),
            "tools.json": demo_tasks.tools(),
            "prompt.txt": demo_tasks.PROMPT,
        }
        data, sealed, tools, prompt = paths = [Path(temporary, name) for name in files]
        for path in paths:
            path.write_text(files[path.name], encoding="utf-8")
        return Workspace.init(
            folder,
            data,
            sealed=sealed,
            tools=tools,
            prompt=prompt,
            teach=_TAUGHT,
            specialist="assistant",
            base=base or DEFAULT_BASE,
            progress=progress,
        )
