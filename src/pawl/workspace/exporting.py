"""A pair as files that run without Pawl."""

import json
import shutil
import tempfile
import textwrap
from importlib.resources import files
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Examples
from pawl.core.pairs import Adapter
from pawl.core.record import Json
from pawl.engine import peft_layout
from pawl.harness.flatten import flatten, not_carried
from pawl.workspace.endpoints import endpoint_of
from pawl.workspace.runtime import Runtime

_README = """\
# Pair {pair}

Exported from Pawl. It runs on `{base}`, and needs nothing of Pawl.

    pip install torch transformers peft llguidance
    python example.py "a request"

| File | Holds |
|---|---|
| `hcp.toml` | The whole harness, as one portable HCP file |
| `adapters/` | The LoRA weights in PEFT's layout, if the pair has any |
| `example.py` | Runs the pair with plain `peft`, {likeness} |
| `example.json`, `examples.safetensors` | The harness, worked out for that script |

The verdict was on the whole pair. The adapter under another prompt, or without the examples and
the output constraint, is something else and may score lower. A harness with examples holds rows
of your data.
{partly}"""
_PARTLY = (
    "example.py makes one call of the model. It does not carry the pair's {parts}, so its answers "
    "may differ from those that were judged. hcp.toml holds them all, and `pawl import` runs it."
)
_SERVED = """\
# Pair {pair}

Exported from Pawl. It runs on `{model}` behind a server, so there are no weights to export.
`hcp.toml` is the whole harness, as one portable HCP file, with no URL or key. A harness with
examples holds rows of your data.
"""


def export(runtime: Runtime, pair: str, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError("this is in the way", file=folder, mend="Name a new or empty folder.")
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    # Written aside and then moved, so that an interruption leaves no half of an export.
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".pawl-") as aside:
        _write(runtime, pair, Path(aside))
        folder.mkdir(exist_ok=True)
        for made in Path(aside).iterdir():
            shutil.move(made, folder / made.name)


def _write(runtime: Runtime, pair: str, folder: Path) -> None:
    parts, harness = runtime.pairs.get(pair), runtime.pairs.harness(pair)
    (folder / "hcp.toml").write_bytes(runtime.store.get(parts.harness))
    if endpoint_of(parts.base):
        readme = _SERVED.format(pair=pair, model=harness.model)
        (folder / "README.md").write_text(readme, encoding="utf-8")
        return
    specialist, left_out = harness.default, not_carried(harness)
    if partly := _PARTLY.format(parts=", ".join(left_out)) if left_out else "":
        runtime.progress.note(partly)
    engine, revision = runtime.engine, runtime.base.revision
    base = runtime.config.base.model if revision else str(runtime.base.folder.resolve())
    for name, digest in parts.adapters.items():
        adapter = runtime.store.get_adapter(digest)
        config = peft_layout.without_rslora(adapter.config) | {"base_model_name_or_path": base}
        peft_layout.write_adapter(Adapter(config, adapter.weights), folder / "adapters" / name)
    flat, chat = flatten(specialist, engine.dialect), engine.chat
    spec = {
        "version": 1,
        "base": base,
        "revision": revision,
        "dtype": engine.identity.dtype,
        "adapter": f"adapters/{specialist.name}" if specialist.name in parts.adapters else None,
        "chat_template": chat.tokenizer.chat_template,
        "stops": [chat.end_of_turn, *sorted(chat.stops - {chat.end_of_turn})],
        "controls": list(chat.controls),
        "embedder": _embedder(runtime, specialist.examples, folder) if flat["examples"] else None,
    }
    texts = {
        "example.json": json.dumps(spec | flat, ensure_ascii=False, indent=1),
        "example.py": (files("pawl.engine.exported") / "example.py").read_text(encoding="utf-8"),
        "README.md": _README.format(
            pair=pair,
            base=base,
            likeness="in part: see below" if partly else "and gives the answers of `pawl ask`",
            partly=partly and f"\n{textwrap.fill(partly, 100)}\n",
        ),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def _embedder(runtime: Runtime, examples: Examples, folder: Path) -> Json | None:
    from safetensors.numpy import save_file

    from pawl.engine.embedder import MAX_TOKENS

    if (model := examples.embedder) is None:
        return None
    vectors = runtime.embedder(model).embed([example.input for example in examples.pool])
    save_file({"vectors": vectors}, folder / "examples.safetensors")
    local = runtime.root / model.id
    return {"model": str(local.resolve()) if local.is_dir() else model.id, "max_tokens": MAX_TOKENS}
