import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, sys
from pathlib import Path
from pawl.core.errors import StoreError
from pawl.store.store import Store
path = Path(sys.argv[1])
"""


@pytest.fixture
def child(store):
    """Starts a process that runs some code, with the store's folder as `path`."""
    started = []

    def start(code, *arguments):
        command = [sys.executable, "-uc", PRELUDE + textwrap.dedent(code), store.path, *arguments]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdin.close()
        process.stdout.close()
