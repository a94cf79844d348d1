"""The contract and its verdicts. Only this package reads sealed tasks."""
