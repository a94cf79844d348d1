"""Each page of `pawl ui` at 5 and at 100 generations, and the report's size.

python -m benchmarks.console WORK
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.console_history import History
from benchmarks.records import save

SIZES, EPISODES, ROUNDS = (5, 100), 1000, 5
PAGES = (
    "/",
    "/pulse",
    "/verdicts",
    "/pairs",
    "/episodes",
    "/episodes?outcome=failed&cause=model&specialist=default",
    "/episodes?text=nowhere",
    "/episodes?text=e+a+label",
    "/episodes?page={last}",
    "/sealed",
    "/rollback",
    "/playground",
)
LINKED = {"/verdicts": "/verdicts/", "/episodes": "/episodes/", "/pairs": "/tasks/dev/"}


def timed(client: httpx2.Client, path: str) -> tuple[float, str]:
    started = time.perf_counter()
    text = client.get(path).raise_for_status().text
    return round(time.perf_counter() - started, 3), text


def pages(client: httpx2.Client, generations: int) -> dict[str, Any]:
    """The first view is asked for the moment that the console listens, with nothing cached."""
    started, meanwhile = time.perf_counter(), []
    first = timed(client, "/")[0]
    while "Reading the journals" in (seen := timed(client, "/episodes"))[1]:
        meanwhile += [seen[0], timed(client, "/")[0]]
        time.sleep(1.5)
    indexed, seconds = time.perf_counter() - started, {}
    for page in PAGES:
        runs = [
            timed(client, page.format(last=generations * EPISODES // 50)) for _ in range(ROUNDS)
        ]
        seconds[page] = [each for each, _ in runs]
        if start := LINKED.get(page):
            links = list(dict.fromkeys(re.findall(f'href="({start}[^"]+)"', runs[0][1])))[:ROUNDS]
            seconds[f"{start}*"] = [timed(client, link.replace("&amp;", "&"))[0] for link in links]
    total = re.search(r"of ([\d,]+)</span>", timed(client, "/episodes")[1])
    return {
        "episodes": total and int(total[1].replace(",", "")),
        "first_view_seconds": first,
        "indexing_seconds": round(indexed, 1),
        "slowest_while_indexing": max(meanwhile, default=None),
        "median_seconds": {page: statistics.median(each) for page, each in seconds.items()},
        "slowest_seconds": {page: max(each) for page, each in seconds.items()},
    }


def measure(work: Path, generations: int) -> dict[str, Any]:
    for name in ("index", "figures"):
        for file in (work / ".pawl" / "cache").glob(f"{name}.*"):
            file.unlink()
    pawl = [sys.executable, "-m", "pawl", "-C", str(work)]
    started = time.perf_counter()
    with subprocess.Popen(
        [*pawl, "ui", "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(u for line in server.stderr for u in re.findall(r"http://[\d.:]+", line))
            with httpx2.Client(base_url=url, timeout=300, trust_env=False) as client:
                result = {"start_seconds": round(time.perf_counter() - started, 1)}
                result |= pages(client, generations)
        finally:
            server.terminate()
    started = time.perf_counter()
    subprocess.run(
        [*pawl, "report", "--out", str(report := work.parent / "report.html")], check=True
    )
    return result | {
        "report_seconds": round(time.perf_counter() - started, 1),
        "report_mb": round(report.stat().st_size / 1e6, 2),
        "index_mb": round((work / ".pawl" / "cache" / "index.v2.db").stat().st_size / 1e6),
    }


def main(folder: Path) -> None:
    results = {}
    for generations in SIZES:
        if not (place := folder / str(generations)).exists():
            history = History(place)
            for number in range(1, generations + 1):
                history.add(number, EPISODES)
            history.workspace.close()
        results[generations] = measure(place / "work", generations)
        print(generations, results[generations], flush=True)
    small, large = (max(results[n]["median_seconds"].values()) for n in SIZES)
    save("console", {"generations": results, "slowest_page_ratio": round(large / small, 2)})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
