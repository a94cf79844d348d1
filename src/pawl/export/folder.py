"""Writes an export's folder: the harness, the model card, the adapters and the form's own files."""

import json
import shutil
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness
from pawl.core.pairs import Adapter
from pawl.engine import peft_layout
from pawl.engine.installed import require_engine
from pawl.export import app, tools
from pawl.export.forms import FORMS, MANIFEST, Form, Manifest, left_out
from pawl.export.tools import RealTools, real_tools
from pawl.harness.hcp.templates import pasteable
from pawl.project.bases import endpoint_of
from pawl.project.models import Models
from pawl.project.outputs import check_path
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import Pairs
from pawl.store.store import Store

CardWriter = Callable[[Store, Pairs, str, str], str]
"""Writes a pair's model card, given the Markdown that describes the exported files."""

_FILES = """\
## Running it

It needs nothing of Pawl.

{how}| `hcp.toml` | The harness, as one portable HCP file. `pawl import` runs all of it |
| `adapters/NAME/` | The LoRA weights in PEFT's layout, if the pair has any |

{rest}
"""
_WHOLE = "This form carries the whole harness."
_PARTLY = (
    "Its answers may differ from those that were judged. `pawl gate --export DIR` measures by how "
    "much."
)
_SERVED = """\
## Running it

It runs behind an endpoint, so there are no weights to export. `hcp.toml` is the harness, as one
portable HCP file, with no URL or key.

{rest}
"""
_TOOLS = (
    f"`{tools.FILE}` has the schemas of the tools that Pawl ran for it, in OpenAI's form. Your "
    "program must run them, and tell the model of a failure as `Error: ` and the reason."
)


def export(
    runtime: Runtime, pair: str, folder: Path, to: str, model_card: CardWriter
) -> dict[str, list[str]]:
    """Exports a pair in the form `to`, and returns what that leaves out, by specialist."""
    models = runtime.models
    if (form := next((form for form in FORMS if form == to), None)) is None:
        raise InputError(f"there is no form {to!r}", mend=f"Choose one of: {', '.join(FORMS)}.")
    check_path(models.root, folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            "this is not an empty folder", file=folder, mend="Name a new or empty folder."
        )
    parts = models.pairs.get(pair)
    if (served := endpoint_of(parts.base)) and form != "peft":
        raise InputError("a pair on an endpoint has no weights to convert", mend="Leave --to out.")
    harness, real = models.pairs.harness(pair), real_tools(runtime, pair)
    if served:
        lost = {name: list(real.lost) for name in harness.names if real.lost}
    else:
        lost = left_out(harness, form, real)
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    # Written aside and then moved, so that an interruption leaves no half of an export.
    # A folder that is there may be a mounted one, in a parent that cannot be written.
    near = folder if folder.is_dir() else folder.absolute().parent
    with tempfile.TemporaryDirectory(dir=near, prefix=".pawl-") as name:
        (aside := Path(name)).joinpath("hcp.toml").write_bytes(models.store.get(parts.harness))
        if real.tools:
            schemas = json.dumps([t.to_openai() for t in real.tools], ensure_ascii=False, indent=1)
            (aside / tools.FILE).write_text(schemas + "\n", encoding="utf-8", newline="\n")
        if harness.equipment.app:
            app.write_app(harness, models.store.get, aside)
        lines = [app.README] * bool(harness.equipment.app) + _write_templates(harness, aside)
        is_whole = not (served or harness.equipment.app)
        lines += [_TOOLS] * bool(real.tools) + (_losses(lost, served) or [_WHOLE] * is_whole)
        rest = "\n\n".join(textwrap.fill(line, 100) for line in lines)
        if served:
            files = _SERVED.format(rest=rest)
        else:
            files = _FILES.format(how=_write(models, pair, form, real, aside), rest=rest)
        card = model_card(models.store, models.pairs, pair, files)
        (aside / "README.md").write_text(card, encoding="utf-8")
        folder.mkdir(exist_ok=True)
        for made in aside.iterdir():
            shutil.move(made, folder / made.name)
    for line in _losses(lost, served):
        models.progress.note(line)
    return lost


def _write_templates(harness: Harness, folder: Path) -> list[str]:
    """Writes each template in the kind of file that it came in, and returns a line about each."""
    lines = []
    for part in (part for part in harness.specialists if part.template):
        name, text = pasteable(part)
        name = f"{part.name}.{name}" if harness.specialists[1:] else name
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
        lines.append(f"`{name}` is the prompt's template. Your program fills it, and sends it.")
    return lines


def _losses(lost: dict[str, list[str]], endpoint: str | None) -> list[str]:
    lines = [
        f"The harness of `{name}` has parts that this export does not carry: {', '.join(parts)}."
        for name, parts in lost.items()
    ]
    return [*lines, _PARTLY] if lines and not endpoint else lines


def _write(models: Models, pair: str, form: Form, real: RealTools, folder: Path) -> str:
    """Writes the weights and the form's files, and returns Markdown on how to run them."""
    require_engine("An export of weights")
    from pawl.engine import weights
    from pawl.export import writers

    context = writers.ExportContext(
        models, models.pairs.get(pair), models.pairs.harness(pair), form, folder, real
    )
    context.write(
        MANIFEST, Manifest(version=2 if form == "ollama" else 1, pair=pair, form=form).to_json()
    )
    for name, digest in context.parts.adapters.items():
        adapter = weights.for_peft(models.store.get_adapter(digest), context.base.folder)
        config = adapter.config | {"base_model_name_or_path": context.base_name}
        peft_layout.write_adapter(Adapter(config, adapter.weights), folder / "adapters" / name)
    if any(specialist.constraint.kind == "a2ui" for specialist in context.harness.specialists):
        from pawl.genui import standalone

        context.write(standalone.FILE, standalone.source())
    return writers.WRITERS[form](context) + writers.write_router(context)
