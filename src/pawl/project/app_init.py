"""The steps of `init` for a workspace whose pair is the user's own application."""

from dataclasses import dataclass
from pathlib import Path

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError
from pawl.core.harness import Harness, Sampling, Specialist, TurnLimits
from pawl.core.progress import Progress
from pawl.project import apps
from pawl.project.config import AppSettings, Config, Data

# An application's own code runs between two calls, beside that of many other episodes.
_LIMITS = TurnLimits(steps=50, call_seconds=60)
_MAX_TOKENS = 512


@dataclass(frozen=True)
class FirstApp:
    """An application that has been read and has loaded, before anything is stored."""

    harness: Harness
    data: list[bytes]
    """Its data files' contents."""


def first_app(
    root: Path, settings: AppSettings, specialist: Specialist, model: str, progress: Progress
) -> FirstApp:
    """Reads the application into a harness that adds nothing to its calls, and loads it once."""
    from pawl.project.applications import check_loads

    blobs: dict[str, bytes] = {}

    def keep(content: bytes) -> str:
        blobs[name := digest_bytes(content)] = content
        return name

    app = apps.read(root, settings, keep)
    progress.note(
        f"Your application will really run, with its own tools, your files and your variables, "
        f"and in no sandbox: many times for each task, {settings.at_once} at once. "
        "Point it at nothing that must not be touched."
    )
    own = specialist.model_copy(update={"limits": _LIMITS})
    harness = apps.updated(Harness(model=model, specialists=(own,)), None, app)
    config = Config(version=1, data=Data(checker=""), app=settings)
    check_loads(root, config, harness, blobs, progress)
    code = [file.path for file in app.source if file.path not in app.prompts.values()]
    for what, names in (("Source", code), ("Data", list(app.data)), ("Prompts", list(app.prompts))):
        if names:
            more = f" and {len(names) - 8:,} more" * (len(names) > 8)
            progress.note(f"{what} in the pair: {', '.join(names[:8])}{more}.")
    return FirstApp(harness, list(blobs.values()))


def plain_specialist(name: str, max_tokens: int | None, *, is_served: bool) -> Specialist:
    """Returns what fills in for a call that sets no sampling. An endpoint has its own defaults."""
    if max_tokens is not None and max_tokens < 1:
        raise InputError(f"--max-tokens cannot be {max_tokens}", mend="Give 1 or more.")
    greedy = Sampling(temperature=0, top_p=1, max_tokens=max_tokens or _MAX_TOKENS)
    return Specialist(name=name, sampling=Sampling(max_tokens=max_tokens) if is_served else greedy)
