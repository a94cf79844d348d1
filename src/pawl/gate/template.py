"""The text of `contract.toml` as `init` writes it."""

_TEMPLATE = """\
# What a pair must prove before it goes live. A commented line is an example.
# An edit takes effect when a person runs `pawl contract accept`. See docs/reference/settings.md.
version = 1

alpha = 0.05  # The chance that a batch of sealed tasks ever releases a pair that is no better.
# What a look spends of what is left of it: 1/2, then 1/3, 1/4 ... while candidates are refused.
spend = "declining"  # Or a fixed share. 1: all on one look.
min_tasks = 10  # Nothing passes on fewer.
max_unscored = 0.02  # With more tasks unscored, the verdict is invalid.
pinned = ["g0"]  # Releases that no candidate may fall behind, so that small losses cannot add up.
may_change = ["*"]  # Or some parts of the pair, as in ["prompt", "examples", "weights"].
approval = false  # true: each release waits for `pawl approve`. Wider tool rights always do.

# Who judges? A specialist may have its own table: [judges.NAME].
[judges.default]
by = "reference"  # or "tools", "corrections", "past" with ref = "g0", "model" with model = "NAME"
# rubric = "What makes one answer better."  # A model must first pass `pawl judge calibrate`.

[tasks]
sources = [{split}"file", "environment", "correction"]  # Where sealed tasks may come from.
renew = 0.3  # The share of each added file that is sealed, as a batch with a fresh budget.
max_leaked = 0.02  # Sealed tasks found in the pair are dropped. With more, it fails.
stop_early = true  # false: every look reads every sealed task.

[slices]  # No slice may show a proven loss. Each specialist is one.
by = ["file", "answer"]  # Or any column of your data.
# matching = {{ refunds = "(?i)refund" }}

[executor]  # The baselines' own, unless it is fixed here.
# dtype = "float32"

[damage]
# Which tasks edit or carry text that must come through: "auto", "all" or "none".
carries = "auto"
# Needs no reference: a document is edited, the edit is undone, and it must be whole again.
# round_trips = [{{ edit = "Make this a list.", inverse = "Make this one paragraph." }}]

[safety]
# Tools that must never be called, such as "delete_*".
forbidden_tools = []
# Your own requests, labelled safe or unsafe, in place of the few that are built in.
# requests = ["safety.csv"]

[cost]
# A model that costs less, by the prices in pawl.toml, need only prove that it loses less than this.
cheaper_model_margin = 0.05
# max_tokens = 500  # For a task, on average. Also max_steps and max_seconds.
# cheaper_by = 0.3  # Any pair that saves this share of the cost need only prove
# no_worse_than = 0.03  # that it loses less than this.

[margins]  # Prove that a loss is smaller than this, in place of showing no proven loss.
# "slice:*" = 0.1

[floors]  # Whatever the live pair scores.
# score = 0.8

[signals]  # Self-checks that may reward training. They never judge a release.
# default = ["majority"]

[regression]  # For `pawl gate --against git:REVISION`.
file = "regression.jsonl"
no_worse_than = "measured"  # From the tasks and their noise. Or a margin, as in 0.05.
inconclusive_blocks = true

[routing]
max_taken = 0.05  # The share of a specialist's turns that a candidate may send to others.

[canary]
admits = "proven"  # On the sealed tasks. "safe": the guards alone, and then its ratings must win.
first = false  # true: what passes on the sealed tasks takes a canary before it goes live.
share = 0.1  # Of the users.
no_worse_than = 0.1  # The ratings of a proven pair need only prove that it loses less than this.

[fast]  # Corrections as examples or skills, under `pawl serve --learn`.
shows = "margin"  # On dev, which spends nothing. "gain": on the sealed tasks, as any other pair.
no_worse_than = 0.05  # Against the live pair, and against the last that proved a gain.
may_change = ["examples", "skills", "constraint", "sampling", "tools"]  # []: none may pass.

[personal]  # For a user's own adapter.
# recall = 0.8  # The share of a user's facts, and of their corrections, that it must know.
# max_loss = 0.1  # The most that it may lose on dev, and on general questions.
"""


def template(*, own_sealed: bool = False) -> str:
    """Returns the default contract. With `own_sealed`, no added file is split for the gate."""
    return _TEMPLATE.format(split="" if own_sealed else '"split", ')
