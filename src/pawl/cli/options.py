"""The options that several commands share, and the opening of the workspace that `-C` names."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pawl.cli.terminal import progress

if TYPE_CHECKING:
    from pawl.workspace import Workspace


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value on standard output.")]
Ref = Annotated[str, typer.Argument(help="A pair: live, g0, g1 ... or the start of a digest.")]
Input = Annotated[
    str | None, typer.Option(metavar="COL", help="The input's column, or a path such as data.text.")
]
Target = Annotated[
    str | None, typer.Option(metavar="COL", help="The right answer's column, or such a path.")
]
Teach = Annotated[
    int | None,
    typer.Option(metavar="N", help="Let the loop read only N right answers. Default: all."),
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto, or local."),
]
DataFile = Annotated[Path, typer.Argument(help="CSV, TSV, xlsx, Parquet, JSON or JSON Lines.")]


def option(help: str, metavar: str = "FILE") -> Any:
    """Declares an option that takes a value."""
    return typer.Option(metavar=metavar, help=help)


Description = Annotated[str, option("What the specialist is for.", "TEXT")]


MaxTokens = Annotated[
    int | None, option("The most tokens in an answer. Default: from the tasks.", "N")
]
Pin = Annotated[
    str,
    typer.Option(metavar="NAME", help="The specialist to answer. Default: the router's choice."),
]


def workspace(context: typer.Context) -> "Workspace":
    from pawl.workspace import Workspace

    return context.with_resource(Workspace(context.obj, progress=progress))
