"""Writes a pair's stored application into a folder, so that it runs as it did when it was stored.

Around the stored files, the copy links to whatever else the user's folders hold now. So code that
opens `.env`, `node_modules` or `../data` finds it.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from pawl.core.harness import App


class Checkout:
    """One pair's copy of its application."""

    def __init__(
        self,
        app: App,
        prompts: Mapping[str, str],
        blobs: Callable[[str], bytes],
        own_folder: Path,
        root: Path,
    ) -> None:
        """`own_folder` is where the user keeps the application. `root` is new, for the copy."""
        contents = {file.path: file.data() for file in app.source}
        # For an application that opens its prompts' files itself.
        contents |= {
            path: prompts[name].encode() for name, path in app.prompts.items() if name in prompts
        }
        own = {path: _plain(own_folder / path) for path in (*contents, *app.data)}
        self.stored = set(own.values())
        """The user's files whose place is taken by stored ones."""
        self.root = root
        self._top = Path(os.path.commonpath([own_folder.parent, *(p.parent for p in self.stored)]))
        self.folder = self.copy_of(own_folder)
        self.folder.mkdir(parents=True)
        for path, file in own.items():
            (copy := self.copy_of(file)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents[path] if path in contents else blobs(app.data[path]))
            copy.chmod(0o700)  # It may be the command's program.
        for folder in [Path(each) for each, _, _ in os.walk(root)]:
            with suppress(OSError):  # The user may have removed or closed it.
                for file in self.original_of(folder).iterdir():
                    if file.name != "__pycache__" and not (folder / file.name).exists():
                        (folder / file.name).symlink_to(file)

    def copy_of(self, file: Path) -> Path:
        return self.root / file.relative_to(self._top)

    def original_of(self, file: Path) -> Path:
        return self._top / file.relative_to(self.root) if file.is_relative_to(self.root) else file


def _plain(path: Path) -> Path:
    return Path(os.path.normpath(path))
