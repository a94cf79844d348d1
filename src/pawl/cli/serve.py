"""`pawl serve`, `pawl keys` and `pawl ui`: the HTTP server, its keys and the console."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, workspace
from pawl.cli.terminal import progress, say, say_json, say_table
from pawl.core.digests import short

if TYPE_CHECKING:
    from pawl.server.runner import HttpServer

Name = Annotated[str, typer.Argument(help="What the key is called in lists and in the log.")]


def serve(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes any that is free.")
    ] = 8000,
    learn: Annotated[
        bool, typer.Option("--learn", help="Also improve the live pair from users' feedback.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Serve the live pair with OpenAI's API. It follows releases and rollbacks as they happen."""
    from pawl.server import observability, runner
    from pawl.workspace import Workspace

    def on_ready(server: "HttpServer", pair: str) -> None:
        if as_json:
            say_json({"url": server.url, "pair": pair})
        else:
            say(f"Serving {short(pair)} as the model `pawl` at {server.url}/v1")
            say(f"The console is at {server.url}/console/")
        sys.stdout.flush()

    with (
        observability.to_standard_error(),
        Workspace(context.obj, progress=observability.LoggedProgress()) as opened,
    ):
        runner.serve(opened, host, port, learn=learn, on_ready=on_ready)


def add_key(
    context: typer.Context,
    name: Name,
    rights: Annotated[
        str,
        typer.Option(metavar="LIST", help="Any of serve, feedback and admin, separated by commas."),
    ] = "serve,feedback",
    user: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Bind the key to this user, so that it can act for no other."
        ),
    ] = None,
    trust_users: Annotated[
        bool,
        typer.Option(
            "--trust-users", help="Believe the `user` that the key sends, as `keys trust` does."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make an API key, and print it this once. From the first key on, every request needs one."""
    given = rights.replace(",", " ").split()
    key = workspace(context).add_key(name, given, user, trust_users=trust_users)
    progress.note("Keep it now: only its digest is stored.")
    say_json({"name": name, "key": key}) if as_json else say(key)


def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """List the API keys, with their rights and users."""
    keys = workspace(context).keys()
    if as_json:
        say_json([key.model_dump() | {"revoked": key.revoked or None} for key in keys])
    elif keys:
        unbound = {True: "(any, trusted)", False: "(its own, counted as one)"}
        rows = [
            (k.name, ",".join(k.rights), k.user or unbound[k.trusted], k.made, k.revoked)
            for k in keys
        ]
        say_table([("name", "rights", "user", "made", "revoked"), *rows])
    else:
        say("There are no keys, so only this machine is served. Make one: pawl keys add NAME")


def trust_key(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Believe the `user` that a key sends. For a backend that signs its users in itself."""
    key = workspace(context).trust_key(name)
    said = f"Each user that {key.name} names counts as one person, in feedback and in canaries."
    say_json(key.model_dump()) if as_json else say(said)


def revoke_key(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Revoke an API key. A running server refuses it from the next request on."""
    key = workspace(context).revoke_key(name)
    say_json(key.model_dump()) if as_json else say(f"Revoked {key.name}.")


def ui(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(help="The port to listen on. 0 takes any that is free.")
    ] = 8800,
) -> None:
    """Serve the console: generations, verdicts, episodes and a playground, in a browser."""
    opened = workspace(context)
    from pawl.console.app import console
    from pawl.server.runner import run_guarded

    def ready(url: str) -> None:
        progress.note(f"The console is at {url}/ until you press Ctrl-C.")

    with console(opened.path) as app:
        run_guarded(opened, app, host, port, ready)
