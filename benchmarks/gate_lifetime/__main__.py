"""Runs the simulations of the gate.

python -m benchmarks.gate_lifetime [--lifetimes 2000] [--looks 400]
"""

import argparse

from benchmarks.gate_lifetime import contract, lifetimes
from benchmarks.records import save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lifetimes", type=int, default=2000)
    parser.add_argument("--looks", type=int, default=400)
    given = parser.parse_args()
    parts = {
        "with_a_false_release": lambda: lifetimes.false_releases(given.lifetimes),
        "honest_gains": lambda: lifetimes.honest_gains(given.lifetimes),
        "against_the_real_gate": lambda: lifetimes.against_the_real_gate(given.lifetimes),
        "dependent_tasks": lambda: lifetimes.dependent(given.lifetimes // 2),
        "compare_passes": lambda: lifetimes.single_tests(given.lifetimes),
        "whole_contract": lambda: contract.measure(given.looks),
    }
    result = {}
    for name, measure in parts.items():
        result[name] = measure()
        print(name, result[name], flush=True)
    save("gate_lifetime", result)


if __name__ == "__main__":
    main()
