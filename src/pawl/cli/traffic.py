"""`pawl traffic` and `pawl canary`: users' feedback, and trials on some of the users."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.gate import EXIT_CODES
from pawl.cli.options import AsJson, Ref, workspace
from pawl.cli.terminal import say, say_json
from pawl.core.digests import short
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.online.canaries import CanaryReport

_NONE_LISTED = "Nothing that has been listed is waiting. Run `pawl traffic review` first."
_ANSWERS = {"like": "liked", "correction": "corrected to", "dislike": "disliked"}
Ids = Annotated[list[str] | None, typer.Argument(help="The ids that `traffic review` gives.")]
Listed = Annotated[bool, typer.Option("--all", help="All that `traffic review` has listed.")]


def show(context: typer.Context, as_json: AsJson = False) -> None:
    """Count the recorded turns and their feedback, and say what has come of it."""
    found = workspace(context).traffic()
    if as_json:
        say_json(found.model_dump())
        return
    if not found.turns:
        say("No turn is recorded. `pawl serve` records them, and `pawl traffic import` reads logs.")
    else:
        say(
            f"Turns: {found.turns:,}. Users: {found.users:,}.",
            f"Rated: {found.rated:,} ({found.liked:,} liked, {found.corrected:,} corrected, "
            f"{found.disliked:,} disliked). Comments: {found.commented:,}.",
            f"Made into tasks: {found.taken:,}.",
            *(f"Waiting: {count:,}, since {why}." for why, count in found.waiting.items()),
            *(f"Left out: {count:,}, since {why}." for why, count in found.left_out.items()),
        )
    if found.waiting:
        say("Users' words are shared only once they are approved: `pawl traffic review`.")
    if found.unjudged:
        from pawl.project.checkers import HOW_TO_JUDGE

        say(f"Dislikes and comments teach once a judge scores answers. {HOW_TO_JUDGE}")
    if found.untrusted:
        say(
            f"From no trusted user: {found.untrusted:,} of the rated. These never judge a pair, "
            "and count as one user for each key. See `pawl keys trust --help`."
        )
    for drift in found.drifts:
        when = datetime.fromtimestamp(drift.time, UTC).isoformat(timespec="seconds")
        say(f"{when}  {drift.text}")
    for row in found.updates:
        outcome = "released" if row.released else f"not released ({row.verdict or 'not judged'})"
        say(f"{row.time}  Few-shot update {short(row.pair)}: {outcome}.")


def review(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, help="The most turns to list, oldest first.")] = 50,
    taken: Annotated[
        bool,
        typer.Option("--taken", help="List instead the tasks that were made with no approval."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the turns with feedback that wait for your approval, with all their text."""
    found = workspace(context).review_feedback(limit, taken=taken)
    if as_json:
        say_json([each.model_dump() for each in found])
        return
    for each in found:
        parts = [("tool offered", tool.to_bytes().decode()) for tool in each.tools]
        parts += [(message.role, message.text()) for message in each.messages]
        parts += [(f"field {name!r}", text) for name, text in each.variables.items()]
        parts += [(_ANSWERS[each.kind], each.answer.text())] if each.kind in _ANSWERS else []
        parts += [("comment", each.comment)] if each.comment else []
        # Indented, so that no user's text can pass for another entry.
        say(each.id, *(f"  {who}: " + text.replace("\n", "\n      ") for who, text in parts), "")
    if len(found) == limit:
        say(f"These are the first {limit:,}. `--limit` lists more.")
    if not found:
        say("There is none." if taken else "Nothing waits for approval.")
    elif taken:
        say("Remove what must not be shared with `pawl erase --text TEXT`.")
    else:
        say(
            "What you approve may reach other users' prompts, the weights, git and exports.",
            "Run `pawl traffic reject ID...` for any that must not, then "
            "`pawl traffic approve --all`.",
        )


def approve(
    context: typer.Context, ids: Ids = None, listed: Listed = False, as_json: AsJson = False
) -> None:
    """Let feedback become tasks, whose words other users may then meet."""
    count = workspace(context).approve_feedback(_chosen(ids, listed))
    said = f"Approved: {count:,}. The next `pawl improve`, or `pawl serve --learn`, takes them."
    say_json({"approved": count}) if as_json else say(said if count else _NONE_LISTED)


def reject(
    context: typer.Context, ids: Ids = None, listed: Listed = False, as_json: AsJson = False
) -> None:
    """Keep feedback from ever being shared. It is deleted after `keep_days`."""
    count = workspace(context).reject_feedback(_chosen(ids, listed))
    said = f"Rejected: {count:,}."
    say_json({"rejected": count}) if as_json else say(said if count else _NONE_LISTED)


def import_logs(
    context: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(help="The logs. Give files that belong together in one call.")
    ],
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="The field that holds the users' rating.")
    ] = None,
    scale: Annotated[
        str | None,
        typer.Option(
            metavar="WORST:BEST", help="The range of the ratings, as in 1:5. Default: 0:1."
        ),
    ] = None,
    specialist: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The specialist whose turns they are. Default: the first."
        ),
    ] = None,
    trust_users: Annotated[
        bool,
        typer.Option(
            "--trust-users", help="Believe that the log's user names are distinct, real people."
        ),
    ] = False,
    new: Annotated[
        bool, typer.Option("--new", help="Let the log's corrections bring new labels and tools.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Read OpenAI JSON Lines or Langfuse exports, with their ratings and comments."""
    done = workspace(context).import_traffic(
        files, score=score, scale=scale, specialist=specialist, trust_users=trust_users, new=new
    )
    if as_json:
        say_json(done.model_dump())
        return
    say(
        f"Rows: {done.rows:,} ({done.skipped:,} skipped). Turns: {done.turns:,} ({done.known:,} "
        f"known already, {done.rated:,} rated, {done.corrected:,} corrected).",
        f"Dislikes: {done.disliked:,}. Comments: {done.commented:,}.",
        *([f"Corrections refused: {done.refused:,}."] if done.refused else []),
        "Approve the feedback for the next `pawl improve`: `pawl traffic review`.",
    )


def canary_start(
    context: typer.Context,
    ref: Ref,
    share: Annotated[
        float | None,
        typer.Option(help="The share of the users, as in 0.1. Default: the contract's."),
    ] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Answer beside the live pair, unseen by users.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give a pair a share of the server's users. If it is refused, exit as `gate` does."""
    opened = workspace(context)
    verdict = opened.start_canary(ref, share=share, shadow=shadow)
    report = opened.canary()
    began = report if report and report.state == "open" else None
    if as_json:
        shown = {"canary": began and began.model_dump()}
        say_json(shown | {"verdict": verdict and verdict.model_dump()})
    elif began:
        _say_canary(began)
    elif verdict:
        stopping = (clause for clause in verdict.clauses if clause.verdict != "pass")
        say(f"{short(verdict.pair)} is not admitted: {verdict.verdict}")
        say(*(f"  {clause.name}: {clause.reason}" for clause in stopping))
    if verdict and not began:
        raise typer.Exit(EXIT_CODES[verdict.verdict] or EXIT_CODES["inconclusive"])


def canary_show(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the canary or shadow that is running, or else the last."""
    report = workspace(context).canary()
    if as_json:
        say_json(report and report.model_dump())
    elif report:
        _say_canary(report)
    else:
        say("There has been no canary. `pawl canary start REF` begins one.")


def canary_stop(context: typer.Context, as_json: AsJson = False) -> None:
    """End the canary or shadow. The live pair stays."""
    workspace(context).stop_canary()
    canary_show(context, as_json)


def _chosen(ids: list[str] | None, listed: bool) -> list[str] | None:
    if bool(ids) == listed:
        raise InputError("give either ids or --all", mend="`pawl traffic review` lists the ids.")
    return ids or None


def _say_canary(report: "CanaryReport") -> None:
    say(
        f"The {report.mode} of {short(report.pair)} beside {short(report.against)}, for "
        f"{100 * report.share:g}% of the users since {report.began}, is {report.state}."
    )
    if report.state == "open" and report.score is not None and report.live_score is not None:
        say(
            f"It is rated {report.score:.1%} by {report.users:,} users, and the live pair "
            f"{report.live_score:.1%} by {report.live_users:,}."
        )
    if (seen := report.shadow) and seen.turns:
        say(
            f"Of {seen.turns:,} turns it failed {seen.failed:,}, and agreed on {seen.agreed:,}.",
            f"It gave the user's answer on {seen.mended:,} of {seen.corrected:,} corrected turns, "
            f"and kept {seen.kept:,} of {seen.liked:,} liked answers.",
            f"A turn took it {seen.seconds:.2f} s, and the live pair {seen.live_seconds:.2f} s.",
        )
    say(report.reason)
