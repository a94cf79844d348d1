"""Fetches the wheels that a GPU machine lacks: python -m benchmarks.gpu.pack [--python 3.12]

They are what Pawl, its tests and its peers need, at the versions installed here, for Linux on
x86-64. The large packages in `PROVIDED` are left out, and so is whatever only they need.
"""

import argparse
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu.__main__ import ROOT, WHEELS

PROVIDED = {
    *("torch", "numpy", "scipy", "sympy", "pandas", "pyarrow", "matplotlib", "aiohttp", "lxml"),
    *("pytest", "pytest-xdist", "hf-xet", "llvmlite"),
}
# No stage imports these, and they are large.
_UNUSED = {"a2ui-core", "mcp", "pydantic-monty", "py3langid"}


def needed() -> dict[str, str]:
    """Returns the version of each package to carry."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [(Requirement(line), "") for line in [*project["dependencies"], "peft", "trl"]]
    versions, seen = {}, set()
    while wanted:
        requirement, under = wanted.pop()
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if name in PROVIDED | _UNUSED or (marker and not marker.evaluate({"extra": under})):
            continue
        package = distribution(name)
        versions[name] = package.version
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                wanted += [(Requirement(line), extra) for line in package.requires or ()]
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    python = parser.parse_args().python
    shutil.rmtree(WHEELS, ignore_errors=True)
    # pip matches a platform exactly, and each package names its own oldest glibc.
    tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(17, 36))]
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    command += ["--python-version", python, *(f"--platform={tag}_x86_64" for tag in tags)]
    pins = [f"{name}=={version}" for name, version in sorted(needed().items())]
    subprocess.run([*command, "--dest", str(WHEELS), *pins], check=True)
    size = sum(wheel.stat().st_size for wheel in WHEELS.iterdir())
    print(f"{len(pins)} wheels of {size / 2**20:.0f} MiB in all are in {WHEELS}.")


if __name__ == "__main__":
    main()
