"""Takes the application that `[app]` of pawl.toml names into a harness, as its files are now.

Pawl never writes to those files. A pair keeps its own copy of them.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError
from pawl.core.harness import App, Harness
from pawl.project.config import HARNESS, AppSettings


def settings_for(
    root: Path,
    function: str | None,
    command: str | None,
    prompts: Path | None,
    files: Sequence[Path],
) -> AppSettings:
    """Turns the arguments of `init` into settings. The application runs in the current folder.

    A function that lies outside that runs in its own file's folder.
    """
    from pawl.app.source import split_command, split_function

    folder = Path.cwd()

    def from_folder(path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), folder)).as_posix()

    if function is None:
        split_command(command or "")
    else:
        file, name = split_function(function)
        script = Path(file).resolve()
        folder = folder if script.is_relative_to(folder) else script.parent
        function = f"{from_folder(script)}:{name}"
    return AppSettings(
        folder=Path(os.path.relpath(folder, root.resolve())).as_posix(),
        function=function or "",
        command=command or "",
        prompts=from_folder(prompts) if prompts else "",
        files=tuple(map(from_folder, files)),
    )


def folder_of(root: Path, settings: AppSettings) -> Path:
    """Returns the folder in which the user keeps and runs the application."""
    return Path(os.path.normpath(root.resolve() / settings.folder))


def read(
    root: Path,
    settings: AppSettings,
    put: Callable[[bytes], str] = digest_bytes,
    homes: Sequence[Path] = (),
) -> App:
    """Reads the application's files. `put` keeps a data file, and returns its digest."""
    from pawl.app.source import read_app

    given = settings.function, settings.command, settings.prompts, settings.files
    return read_app(folder_of(root, settings), *given, put, homes)


def with_app(harness: Harness, app: App | None) -> Harness:
    equipment = harness.equipment.model_copy(update={"app": app})
    return harness.model_copy(update={"equipment": equipment})


def unusable_part(harness: Harness) -> str:
    """Names a part of Pawl's own agent, which the server would use and an episode would not."""
    own = harness.default
    parts = {
        "a second specialist": harness.specialists[1:],
        "Python tools, MCP servers or hooks": harness.equipment.starts_anything,
        "a template": own.template,
        "memory or a REPL": own.memory.enabled or own.repl.enabled or own.repl.tools,
    }
    return next((name for name, part in parts.items() if part), "")


def updated(harness: Harness, before: Harness | None, app: App) -> Harness:
    """Returns `harness` with this application, and with the prompts that its files have changed.

    `before` is what `harness` was edited from. A prompt whose own file is as it was then keeps
    the harness's text, so that an edit of the code does not undo what the search has found.
    """
    from pawl.app.source import brought_prompts

    had = before and before.equipment.app
    was, now = brought_prompts(had) if had else {}, brought_prompts(app)
    own, stored = harness.default.prompts, before.default.prompts if before else {}
    prompts = {}
    for name, text in sorted(now.items()):
        is_changed = was.get(name) != text or name not in own
        if is_changed and name in own and own[name] not in (stored.get(name), text):
            raise InputError(
                f"the prompt {name!r} was edited both here and in {HARNESS}/",
                file=app.prompts[name],
                mend="Undo one of the two edits, or make the two files the same.",
            )
        prompts[name] = text if is_changed else own[name]
    if had and prompts == stored and _but_prompts(app) == _but_prompts(had):
        app = had  # To paste the pair's own prompts into the files changes nothing.
    specialist = harness.default.model_copy(update={"prompts": prompts})
    return with_app(harness.with_specialist(specialist), app)


def replaced(before: Harness, after: Harness) -> list[str]:
    """Names the prompts in which a file's text has taken the place of a searched one."""
    from pawl.app.source import brought_prompts

    old, new = (brought_prompts(each.equipment.app or App()) for each in (before, after))
    return [
        name
        for name, text in before.default.prompts.items()
        if old.get(name) != text != after.default.prompts.get(name, text) == new.get(name)
    ]


def _but_prompts(app: App) -> App:
    code = tuple(file for file in app.source if file.path not in app.prompts.values())
    return app.model_copy(update={"source": code})


def differences(root: Path, settings: AppSettings, harness: Harness) -> list[str]:
    """Lists the user's files that are not as this harness has them."""
    from pawl.app.source import brought_prompts

    if (stored := harness.equipment.app) is None:
        return []
    now = read(root, settings)
    wanted = _contents(stored, harness.default.prompts)
    found = _contents(now, brought_prompts(now))
    return sorted(path for path in wanted | found if wanted.get(path) != found.get(path))


def _contents(app: App, prompts: dict[str, str]) -> dict[str, str | None]:
    texts = {path: prompts.get(name) for name, path in app.prompts.items()}
    return {file.path: file.content for file in app.source} | app.data | texts
