"""The `tests` checker: a task's tests, run on the code in an answer."""
