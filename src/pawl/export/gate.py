"""Gates an export, with its weights as they are on disk and the harness that its form carries."""

from pathlib import Path

from pydantic import ValidationError

from pawl.core.digests import digest, short
from pawl.core.errors import InputError
from pawl.core.verdicts import Verdict
from pawl.engine.files import file_digest
from pawl.engine.installed import require_engine
from pawl.export.forms import MANIFEST, Manifest, carried_harness
from pawl.gate.statistics import checked_margin
from pawl.pipeline.gate import open_gate
from pawl.project import versions
from pawl.project.runtime import Runtime
from pawl.tasks.readers.files import read_text

MARGIN = 0.05
_WEIGHTS = ("*.gguf", "*.safetensors", "*config.json")


def gate_export(runtime: Runtime, folder: Path, margin: float | None) -> Verdict:
    """Tests on dev that the export is no worse, within `margin`, than the pair it was made from."""
    margin, manifest = checked_margin(margin), _read(runtime, folder)
    require_engine("Gating an export")
    from pawl.export.executor import open_export

    files = sorted(file for pattern in _WEIGHTS for file in folder.rglob(pattern) if file.is_file())
    name = short(digest([[f.relative_to(folder).as_posix(), file_digest(f)] for f in files]))
    pairs, pair = runtime.pairs, manifest.pair
    # No command can name this pair, so none can release it.
    harness = carried_harness(pairs.harness(pair), manifest.form)
    exported = pairs.put(f"export:{manifest.form}-{name}", harness, pairs.get(pair).adapters)
    runtime.progress.note(
        f"Judging the {manifest.form} export, as {short(exported)}, against {short(pair)} on dev."
    )
    with open_export(runtime.models, manifest, folder, name) as executor:
        runtime.models.stand_ins[exported] = executor
        try:
            gate = open_gate(runtime)
            asked = MARGIN if margin is None else margin
            return gate.regression(exported, pair, gate.dev(), asked).verdict
        finally:
            del runtime.models.stand_ins[exported]


def _read(runtime: Runtime, folder: Path) -> Manifest:
    if not (file := folder / MANIFEST).is_file():
        mend = "Name a folder that `pawl export` wrote from a pair with weights of its own."
        raise InputError(f"this is not an export: {MANIFEST} is missing", file=folder, mend=mend)
    try:
        manifest = Manifest.model_validate_json(read_text(file))
    except ValidationError as error:
        mend = "Export again. If a later Pawl wrote it, upgrade Pawl."
        raise InputError("this Pawl cannot read it", file=file, mend=mend) from error
    if manifest.pair not in versions.known_pairs(runtime.store):
        cause = f"it is an export of {short(manifest.pair)}, which this workspace does not have"
        raise InputError(cause, file=folder, mend="Name its workspace with -C DIR.")
    if runtime.store.history.current(manifest.pair) != manifest.pair:
        cause = f"data was erased from {short(manifest.pair)}, and this export still contains it"
        raise InputError(cause, file=folder, mend="Delete it, and export again.")
    return manifest
