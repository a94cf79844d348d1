"""Writes docs/reference/ from the code: `python -m docs.generate`.

Each page has a module of its name here, which holds the page's opening and its order. All other
text comes from the help texts, docstrings and constants in `src/pawl/`, so change it there.
"""

from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "reference"
PAGES = ("commands", "python", "settings", "hcp", "http", "limits")
_FOOTER = "`python -m docs.generate` writes this page from the source code."


def text_of(page: str) -> str:
    parts = [*import_module(f"docs.generate.{page}").page(), "---", _FOOTER]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"
