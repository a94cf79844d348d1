"""Checks that the engine's packages are installed, which the light install leaves out."""

from importlib.util import find_spec

from pawl.core.errors import InputError

PACKAGES = (
    "torch",
    "transformers",
    "llguidance",
    "llvmlite",
    "huggingface_hub",
    "safetensors",
    "gguf",
)


def has_engine() -> bool:
    return all(find_spec(package) for package in PACKAGES)


def require_engine(doing: str) -> None:
    if not has_engine():
        raise InputError(
            f"{doing} needs the embedded engine, which the light install leaves out",
            mend="Install it with: pip install 'pawl-loop-light[engine]'\n"
            "Or use a server, with --endpoint URL --model NAME.",
        )
