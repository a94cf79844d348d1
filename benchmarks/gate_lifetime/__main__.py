"""Runs the simulations of the gate.

python -m benchmarks.gate_lifetime [--lifetimes 2000] [--looks 160] [--only PART ...]

Each part is stored as it ends. Those that are not run keep their stored results.
"""

import argparse
import json

from benchmarks.gate_lifetime import contract, lifetimes
from benchmarks.records import RESULTS, save


def main() -> None:
    parts = {
        "with_a_false_release": lambda: lifetimes.false_releases(given.lifetimes),
        "honest_gains": lambda: lifetimes.honest_gains(given.lifetimes),
        "against_the_real_gate": lambda: lifetimes.against_the_real_gate(given.lifetimes),
        "whole_contract": lambda: contract.measure(given.looks),
        "dependent_tasks": lambda: lifetimes.dependent(given.lifetimes // 4),
        "compare_passes": lambda: lifetimes.single_tests(given.lifetimes),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lifetimes", type=int, default=2000)
    parser.add_argument("--looks", type=int, default=160)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    for name in given.only:
        found = parts[name]()
        print(name, found, flush=True)
        result = json.loads((RESULTS / "gate_lifetime.json").read_bytes()) | {name: found}
        save("gate_lifetime", {part: result[part] for part in parts if part in result})


if __name__ == "__main__":
    main()
