"""`pawl init` on 10,000 and on 100,000 generated rows: python -m benchmarks.init_scale"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.records import save

ROUNDS = 3


def write_rows(file: Path, count: int) -> None:
    chance = random.Random(0)
    words = [
        "".join(chance.choices("abcdefghijklmnop", k=chance.randint(2, 9))) for _ in range(5000)
    ]
    rows = (f"{' '.join(chance.choices(words, k=12))},label_{n % 77}\n" for n in range(count))
    file.write_text("text,label\n" + "".join(rows))


def init(folder: Path, data: Path) -> tuple[float, float]:
    """Processor seconds, and peak megabytes."""
    command = [sys.executable, "-m", "pawl", "init", str(folder), "--data", str(data)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    runs: dict[int, list[tuple[float, float]]] = {10_000: [], 100_000: []}
    with tempfile.TemporaryDirectory() as temporary:
        for count in runs:
            write_rows(Path(temporary, f"{count}.csv"), count)
        for n in range(ROUNDS):
            for count, seen in runs.items():
                seen.append(init(Path(temporary, f"{count}-{n}"), Path(temporary, f"{count}.csv")))
    seconds = {count: statistics.median(s for s, _ in seen) for count, seen in runs.items()}
    result = {
        "seconds": seconds,
        "ratio": seconds[100_000] / seconds[10_000],
        "peak_mb": max(peak for _, peak in runs[100_000]),
    }
    print(result)
    save("init", result)


if __name__ == "__main__":
    main()
