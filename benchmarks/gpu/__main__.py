"""Tries the engine on a GPU with no network: python -m benchmarks.gpu OUT [STAGE ...]

It installs the wheels that `python -m benchmarks.gpu.pack` fetched into a temporary folder, and
runs each stage, whether or not the one before failed. Logs and results go to OUT.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
WHEELS = ROOT / "build" / "wheels"

_DESCRIBE = """
import sys, torch, transformers
gpu = torch.cuda.is_available() and torch.cuda.get_device_name()
print(f"torch {torch.__version__}, transformers {transformers.__version__}, {gpu or 'no GPU'}")
sys.exit(not gpu)
"""


def stages(out: Path, rehearse: bool) -> dict[str, list[str]]:
    """Returns the arguments to Python of each stage."""
    workers = [] if rehearse else ["-n", "auto", "--maxprocesses", "12", "--dist", "worksteal"]
    size = ["--tiny"] if rehearse else []
    return {
        "tests": [
            "-m",
            "pytest",
            "tests/engine",
            "-q",
            "--tb=short",
            "-m",
            "not real_model",
            *workers,
        ],
        "generation": ["-m", "benchmarks.gpu.generation"],
        "decoding": ["-m", "benchmarks.decoding", "--out", str(out / "decoding.json")],
        "peers": ["-m", "benchmarks.gpu.peers", str(out / "peers.json"), *size],
    }


def run(arguments: list[str], environment: dict[str, str], log: Path) -> bool:
    """Runs Python with its output on the terminal and in `log`, and says whether it succeeded."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [sys.executable, "-u", *arguments]
    with (
        log.open("ab", buffering=0) as file,
        subprocess.Popen(command, cwd=ROOT, env=environment, **output) as process,
    ):
        while chunk := process.stdout.read1():
            file.write(chunk)
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "stages", nargs="*", help="tests, generation, decoding or peers; default: all"
    )
    parser.add_argument("--rehearse", action="store_true", help="with no GPU, at a tiny size")
    given = parser.parse_intermixed_args()
    out = given.out.resolve()
    known = stages(out, given.rehearse)
    if unknown := set(given.stages) - set(known):
        parser.error(f"there is no stage {min(unknown)}: choose from {', '.join(known)}")
    if not (wheels := sorted(WHEELS.glob("*.whl"))):
        parser.error(f"{WHEELS} has no wheels: run python -m benchmarks.gpu.pack, and copy them")
    out.mkdir(parents=True, exist_ok=True)
    (log := out / "log.txt").write_bytes(b"")
    with tempfile.TemporaryDirectory() as site:
        paths = os.pathsep.join([str(ROOT / "src"), site])
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        environment = os.environ | offline | {"PYTHONPATH": paths, "TQDM_DISABLE": "1"}
        install = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile"]
        install += ["--disable-pip-version-check", "--target", site, *map(str, wheels)]
        if not run(install, environment, log):
            parser.error("the wheels do not fit this Python: pack them with its --python")
        if not run(["-c", _DESCRIBE], environment, log) and not given.rehearse:
            parser.error("torch cannot use a GPU here: add --rehearse to run without one")
        results = []
        for name in given.stages or known:
            print(f"\n== {name}", flush=True)
            started = time.monotonic()
            results.append((name, run(known[name], environment, log), time.monotonic() - started))
        print()
        for name, passed, seconds in results:
            print(f"{name:12}{'passed' if passed else 'FAILED':8}{seconds:5.0f} s", flush=True)
    return 0 if all(passed for _, passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
