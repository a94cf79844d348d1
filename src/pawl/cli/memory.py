"""`pawl memory`, `tools` and `personal`: what is kept for each user."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.gate import EXIT_CODES
from pawl.cli.options import AsJson, workspace
from pawl.cli.terminal import progress, say, say_json, say_table
from pawl.core.digests import short
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.core.users import Provenance

User = Annotated[str, typer.Argument(help="The user's name, as given to --user or in a request.")]
AnyUser = Annotated[str | None, typer.Argument(help="The user's name. Default: every user.")]
Name = Annotated[str, typer.Argument(help="The function's name.")]


def show(context: typer.Context, user: AnyUser = None, as_json: AsJson = False) -> None:
    """Show what is remembered, and where each memory came from."""
    kept = workspace(context).memory(user)
    found = [(name, memory) for name, snapshot in kept.items() for memory in snapshot.memories]
    if as_json:
        say_json([{"user": name} | memory.model_dump() for name, memory in found])
    elif found:
        rows = [[name, m.id, _source(m.provenance), m.text] for name, m in found]
        say_table([["user", "id", "from", "memory"], *rows])
    else:
        say("Nothing is remembered.")


def add(
    context: typer.Context,
    user: User,
    text: Annotated[str, typer.Argument(help="What to remember.")],
    as_json: AsJson = False,
) -> None:
    """Remember something of a user."""
    memory = workspace(context).remember(user, text)
    if as_json:
        say_json(memory.model_dump())
    else:
        say(memory.id)


def delete(
    context: typer.Context,
    user: User,
    ids: Annotated[
        list[str] | None, typer.Argument(help="The memories' ids, as `memory show` gives them.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Delete all the user's memories and private tools.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete memories for good."""
    if bool(ids) == everything:
        raise InputError("it is not clear what to delete", mend="Give either ids or --all.")
    _deleted(workspace(context).delete_memories(user, ids or None), as_json)


def snapshot(
    context: typer.Context,
    user: User,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The file to write, for `eval --memory`.")
    ],
    as_json: AsJson = False,
) -> None:
    """Write a user's memories and private tools to a file. Later deletions do not reach it."""
    from pawl.project.outputs import check_files
    from pawl.store.users import encode_snapshot

    check_files(context.obj, out)
    kept = workspace(context).memory(user)[user]
    out.write_bytes(encode_snapshot("", kept))
    if as_json:
        say_json(
            {"snapshot": kept.digest(), "memories": len(kept.memories), "tools": len(kept.tools)}
        )
    else:
        say(f"{out}: {len(kept.memories):,} memories and {len(kept.tools):,} private tools")


def list_tools(context: typer.Context, user: AnyUser = None, as_json: AsJson = False) -> None:
    """List the private tools. The shared ones are part of the harness."""
    kept = workspace(context).memory(user)
    found = [(name, each) for name, snapshot in kept.items() for each in snapshot.tools]
    if as_json:
        say_json([{"user": name} | each.model_dump() for name, each in found])
    elif found:
        rows = [
            [name, each.tool.name, _source(each.provenance), each.tool.description.split("\n")[0]]
            for name, each in found
        ]
        say_table([["user", "tool", "from", "does"], *rows])
    else:
        say("No tool has been saved.")


def show_tool(context: typer.Context, user: User, name: Name, as_json: AsJson = False) -> None:
    """Print a private tool's source."""
    tools = {each.tool.name: each for each in workspace(context).memory(user)[user].tools}
    if name not in tools:
        mend = "`pawl tools list` names them."
        raise InputError(f"{user} has no saved tool named {name!r}", mend=mend)
    if as_json:
        say_json(tools[name].model_dump())
    else:
        say(tools[name].tool.source.rstrip())


def delete_tool(context: typer.Context, user: User, name: Name, as_json: AsJson = False) -> None:
    """Delete a private tool."""
    _deleted(workspace(context).delete_memories(user, [name]), as_json)


def share_tool(
    context: typer.Context,
    user: User,
    name: Name,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The tasks to try it on. Default: the dev tasks."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Try a private tool on other tasks. If it passes, make a candidate that shares it."""
    from pawl.pipeline.share_tool import NEEDED

    result = workspace(context).share_tool(user, name, data)
    if as_json:
        say_json(result.model_dump())
    else:
        say(
            f"{name} was called in {result.used:,} of {result.tasks:,} tasks. It passed "
            f"{result.passed:,}, and made {result.worse:,} worse."
        )
    if result.pair is None:
        progress.note(
            f"It stays private: it must pass most, at least {NEEDED}, and make none worse."
        )
        sys.exit(1)
    progress.note(f"The candidate {short(result.pair)} shares it: pawl gate {short(result.pair)}")


def train_personal(
    context: typer.Context,
    user: User,
    corrections: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Further requests, with the answers that the user wants."
        ),
    ] = None,
    specialist: Annotated[
        str, typer.Option(metavar="NAME", help="Whose adapter it replaces. Default: the first.")
    ] = "",
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="The most time to train for, as in 10m.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a user's memories and corrections into their own adapter. Exit codes are the gate's."""
    done = workspace(context).train_personal(
        user, corrections=corrections, specialist=specialist, budget=budget
    )
    if as_json:
        say_json(done.model_dump(mode="json", include={"verdict", "clauses"}))
    else:
        say_table([[c.name, c.verdict, c.reason] for c in done.clauses if c.applies])
        kept = f"It now answers {user} in place of {done.footing.specialist}."
        say(kept if done.verdict == "pass" else "It was not kept, and nothing has changed.")
    raise typer.Exit(EXIT_CODES[done.verdict])


def refresh_personal(context: typer.Context, as_json: AsJson = False) -> None:
    """Do as `train` for each user whose adapter is inactive or has more to learn."""
    verdicts = workspace(context).refresh_personal()
    if as_json:
        say_json(verdicts)
    else:
        say(*[f"{user}: {verdict}" for user, verdict in verdicts.items()] or ["None was trained."])


def list_personal(context: typer.Context, as_json: AsJson = False) -> None:
    """List the users who have an adapter of their own."""
    rows = [
        {
            "user": each.user,
            "specialist": each.consolidated.footing.specialist,
            "answers": each.answers,
            "memories": len(each.consolidated.memories),
            "corrections": len(each.consolidated.corrections),
            "unlearnt": each.unlearnt,
            "trained": each.consolidated.at,
        }
        for each in workspace(context).personal()
    ]
    if as_json:
        say_json(rows)
    elif rows:
        stale = {True: "yes", False: "no, until `personal refresh`"}
        shown = (row | {"answers": stale[bool(row["answers"])]} for row in rows)
        say_table([list(rows[0]), *([str(cell) for cell in row.values()] for row in shown)])
    else:
        say("No user has an adapter. `pawl personal train USER` makes one.")


def remove_personal(context: typer.Context, user: User, as_json: AsJson = False) -> None:
    """Remove a user's adapter. Their memories stay."""
    removed = workspace(context).remove_personal(user)
    if as_json:
        say_json({"removed": removed})
    else:
        say("Removed." if removed else f"{user} has no adapter.")


def _deleted(count: int, as_json: bool) -> None:
    if as_json:
        say_json({"deleted": count})
    else:
        say(f"Deleted: {count:,}")


def _source(source: "Provenance | None") -> str:
    if source is None:
        return ""
    return f"{source.by}, {source.at[:10]}" + (
        f", pair {short(source.pair)}" if source.pair else ""
    )
