"""`pawl registry`: publishes, lists, pulls and removes specialists."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Input, Target, workspace
from pawl.cli.terminal import progress, say, say_json, say_table
from pawl.core.digests import short

if TYPE_CHECKING:
    from pawl.core.record import Json
    from pawl.registry.registry import Published

Where = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A folder or an fsspec URL. Default: $PAWL_REGISTRY."),
]
As = Annotated[str, typer.Option("--as", metavar="NAME", help="Another name for it.")]
Description = Annotated[str, typer.Option(metavar="TEXT", help="What the specialist is for.")]
_CELL = 48


def publish(
    context: typer.Context,
    owner: Annotated[str, typer.Option(metavar="TEXT", help="Who is responsible for it.")],
    licence: Annotated[
        str,
        typer.Option(
            "--licence", "--license", metavar="TEXT", help="Its licence, such as Apache-2.0."
        ),
    ],
    specialist: Annotated[
        str, typer.Argument(help="The specialist to publish. Default: the pair's only one.")
    ] = "",
    registry: Where = None,
    ref: Annotated[str, typer.Option("--from", metavar="REF", help="The pair.")] = "live",
    name: As = "",
    description: Description = "",
    with_tools: Annotated[
        bool, typer.Option("--with-tools", help="Also publish the source of its Python tools.")
    ] = False,
    allow_personal_data: Annotated[
        bool,
        typer.Option(
            "--allow-personal-data",
            help="Publish it even if it holds personal data. Secrets never go.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Publish a specialist: its adapter, its part of the harness, and its evidence."""
    found = workspace(context).publish(
        specialist,
        registry,
        owner=owner,
        licence=licence,
        ref=ref,
        name=name,
        description=description,
        with_tools=with_tools,
        allow_personal_data=allow_personal_data,
    )
    if as_json:
        say_json(_json(found))
    else:
        say(f"Published {found.ref}. {found.card.name}@{short(found.digest)} pins its content.")


def list_published(
    name: Annotated[str, typer.Argument(help="Show each version of this one.")] = "",
    registry: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the specialists in a registry."""
    from pawl.registry.registry import open_registry

    where = open_registry(registry)
    found = where.listed(name, lambda error: progress.note(error.cause))
    if as_json:
        say_json([_json(each) for each in found])
    elif found:
        shown = found if name else {each.card.name: each for each in found}.values()
        heads = ["specialist", "digest", "owner", "licence", "base", "its own gate", "description"]
        say_table([heads, *map(_row, shown)])
    else:
        say(f"{name or 'Nothing'} is {'not ' * bool(name)}published at {where.shown}.")


def pull(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="NAME, NAME@VERSION, NAME@DIGEST, or OWNER/REPO on the Hub.")
    ],
    registry: Where = None,
    name: As = "",
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own tasks, for the gate to judge it.")
    ] = None,
    sealed: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Further tasks of your own, which are all sealed."),
    ] = None,
    input: Input = None,
    target: Target = None,
    checker: Annotated[
        str | None, typer.Option(metavar="SPEC", help="What scores its answers, as for init.")
    ] = None,
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The system prompt, for an adapter from the Hub."),
    ] = None,
    description: Description = "",
    allow_code: Annotated[
        bool,
        typer.Option("--allow-code", help="Accept Python tools, a REPL or a runbook's checks."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a published specialist, and make a candidate with it."""
    pulled = workspace(context).pull(
        source,
        registry,
        name=name,
        data=data,
        sealed=sealed,
        input=input,
        target=target,
        checker=checker,
        prompt=prompt,
        description=description,
        allow_code=allow_code,
    )
    pair = short(pulled.pair)
    if as_json:
        say_json(pulled.model_dump())
    else:
        say(
            f"Candidate {pair} has {pulled.source}. `pawl release {pair}` puts it through the gate."
        )
    if not pulled.sealed:
        more = "--sealed FILE as well" if data else "--data FILE"
        progress.note(
            f"You have no sealed task for {pulled.specialist}, so the gate can find harm but can "
            f"prove no gain. Pull it again with {more}, or release it with --override REASON."
        )


def remove(
    ref: Annotated[str, typer.Argument(help="NAME@VERSION, or NAME with --all.")],
    registry: Where = None,
    every: Annotated[bool, typer.Option("--all", help="Remove every version.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove a specialist from a registry. Copies that were pulled stay."""
    from pawl.registry.registry import open_registry

    removed = open_registry(registry).remove(ref, every=every)
    if as_json:
        say_json({"removed": removed})
    else:
        say(f"Removed {', '.join(removed)}.")


def _json(found: "Published") -> "Json":
    return {"version": found.version, "digest": found.digest} | found.card.model_dump(mode="json")


def _row(found: "Published") -> list[str]:
    card, seen = found.card, found.card.evidence
    claim = seen and f"{seen.verdict}: {seen.before:.0%} to {seen.after:.0%} on {seen.tasks:,}"
    if seen and seen.stopped_early:
        claim = f"{claim}, stopped early"
    cells = (card.owner, card.licence, card.model, claim or "none", card.description)
    return [found.ref, short(found.digest), *(" ".join(cell.split())[:_CELL] for cell in cells)]
