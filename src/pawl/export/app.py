"""Writes an application's prompts and stored files into an export."""

import os
from collections.abc import Callable
from pathlib import Path

from pawl.app.checkout import contents_of
from pawl.core.harness import Harness
from pawl.tasks.user_code import normalised

README = (
    "This pair is an application's. `prompts/` has its prompts, for your code to read in place of "
    "its own, and `app/` has its files as they were judged. Point the application's OpenAI "
    "client at a server of this pair's model. Nothing else here runs the application: a script "
    "only calls the model, with none of these prompts."
)


def write_app(harness: Harness, blobs: Callable[[str], bytes], folder: Path) -> None:
    app, prompts = harness.equipment.app, harness.default.prompts
    assert app is not None
    # A path may lead out of the application's folder, but never out of the export.
    files = {normalised(Path.cwd() / p): c for p, c in contents_of(app, prompts, blobs)}
    top = os.path.commonpath([Path.cwd(), *files])
    written = {folder / "app" / path.relative_to(top): content for path, content in files.items()}
    for name, path in app.prompts.items():
        written[folder / "prompts" / Path(path).name] = prompts.get(name, "").encode()
    for file, content in written.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
