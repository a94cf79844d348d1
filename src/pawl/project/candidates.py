"""Makes a candidate of what a user already has: a prompt, an adapter, or an endpoint's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness
from pawl.core.pairs import Adapter
from pawl.core.tasks import Task
from pawl.engine.files import ModelFiles
from pawl.engine.installed import require_engine
from pawl.engine.peft_layout import read_adapter
from pawl.project import bases, templates
from pawl.project.config import CONFIG, Config, endpoint_text, parse_toml
from pawl.project.models import Models
from pawl.project.sets import load_set
from pawl.store.disk import writing
from pawl.store.events import CommitEvent, LearntEvent
from pawl.tasks.readers.files import read_text

NO_ADAPTERS = "an endpoint cannot be sent an adapter"
SERVE_IT = "Serve the adapter there, and give its name as --model."


@dataclass(frozen=True)
class CandidateSpec:
    """The parts that `pawl commit` puts in place of the live pair's."""

    prompt: Path | None = None
    adapter: Path | None = None
    endpoint: str | None = None
    model: str | None = None
    key_env: str | None = None


def commit_candidate(
    models: Models, base: str, harness: Harness, given: CandidateSpec, learnt: Sequence[Task]
) -> str:
    """Stores `harness` and the live weights as a candidate, with `given` swapped in.

    `harness/` is not changed. `learnt` are the adapter's training examples, if the user named them.
    """
    live = models.store.history.live()
    parts = models.pairs.get(live)
    adapters = dict(parts.adapters) if base == parts.base else {}
    if given.prompt:
        data, practice = models.config.data, load_set(models.store, "practice")
        others = [name for task in practice[:1] for name in task.fields]
        harness = harness.with_specialist(
            templates.with_prompt(harness.default, given.prompt, data, models.progress, others)
        )
    if given.adapter:
        if given.endpoint or bases.endpoint_of(base):
            raise InputError(NO_ADAPTERS, file=given.adapter, mend=SERVE_IT)
        adapter = load_adapter(given.adapter, models.base)
        name = adapters[harness.default.name] = models.store.put_adapter(adapter)
        if learnt:
            rows = models.store.put_tasks(learnt)
            models.store.history.append(LearntEvent(adapter=name, tasks=rows), blobs=[rows])
    if given.endpoint or given.model or given.key_env:
        harness, adapters = _on_endpoint(models, harness, base, given), {}
        base = bases.endpoint_base(harness.equipment.provider.name)
    pair = models.pairs.put(base, harness, adapters)
    if pair != live:
        event = CommitEvent(pair=pair, from_=live)
        models.store.history.append(event, blobs=models.pairs.blobs(pair))
    return pair


def load_adapter(folder: Path, base: ModelFiles) -> Adapter:
    """Reads a PEFT adapter, and checks that it fits the base."""
    adapter = read_adapter(folder)
    require_engine("An adapter")
    from pawl.engine.lora import check_adapter

    check_adapter(adapter, base, file=folder)
    return adapter


def _on_endpoint(models: Models, harness: Harness, base: str, given: CandidateSpec) -> Harness:
    """Moves the harness to the given endpoint, which is added to pawl.toml if it is new."""
    now, known = bases.endpoint_of(base), models.config.endpoints
    if not (where := given.endpoint or now):
        raise InputError("--model and --key-env go with an endpoint", mend="Give --endpoint URL.")
    name, settings = bases.find_or_name(where, given.key_env, known)
    served = bases.on_endpoint(harness, name, given.model or (harness.model if now else ""))
    if any(s.constraint.kind != "none" for s in harness.specialists):
        models.progress.note("An endpoint is sent no output constraint, so the candidate has none.")
    if name not in known:
        file = models.root / CONFIG
        text = f"{read_text(file).rstrip()}\n\n{endpoint_text(name, settings)}"
        models.config = parse_toml(text, file, Config)
        with writing(file):
            file.write_text(text, encoding="utf-8")
        models.progress.note(f"Added [endpoints.{name}] to {CONFIG}.")
    return served
