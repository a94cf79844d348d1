import re
import tomllib
from pathlib import Path

from pawl.engine.installed import PACKAGES

ROOT = Path(__file__).parents[2]


def test_the_light_install_lacks_the_engine_and_nothing_else():
    full, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "light")
    )
    engine = light["optional-dependencies"]["engine"]
    assert sorted(light["dependencies"] + engine) == sorted(full["dependencies"])
    assert {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in engine} == set(PACKAGES)
    assert all(light[key] == full[key] for key in ("version", "requires-python", "scripts"))
