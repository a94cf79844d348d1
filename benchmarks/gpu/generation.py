"""Runs one generation on a tiny random hybrid, and fails unless its weights are released."""

import sys
import tempfile
from pathlib import Path

from pawl import Workspace
from tests import families, scripted


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # The answer is the request's first word, which random weights must be trained to repeat.
        words = ["apple", "dog", "red", "pear"]
        rows = [(f"{word} {n} {n + 1} or {n + 2}", word) for n in range(70) for word in words]
        data = scripted.write_csv(folder / "rows.csv", rows)
        base = families.save(folder / "base", "qwen3.5")
        with Workspace.init(folder / "work", data, base=base) as workspace:
            with (workspace.path / "pawl.toml").open("a") as config:
                config.write('embedder = ""\nepochs = 6\nlearning_rate = 3e-3\n')
            [generation] = workspace.improve(skip=("search",))
    print(f"Released: {generation.released}. Changed: {generation.change}.")
    return 0 if generation.released and generation.change == "weights" else 1


if __name__ == "__main__":
    sys.exit(main())
