"""Waits for a user's coroutine from code that is not async.

All share one event loop, since a client is bound to the loop that it first ran on. The loop runs
only during a call, and in the caller's thread, where an open SQLite connection can be used.
"""

import asyncio
import atexit
import inspect
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

T = TypeVar("T")
_ONE_CALL = threading.RLock()


def awaited(value: T | Awaitable[T]) -> T:
    """Returns the result of an awaitable, and any other value as it is."""
    if not inspect.isawaitable(value):
        return value
    with _ONE_CALL:
        loop = _loop()
        task = asyncio.ensure_future(value, loop=loop)
        try:
            if _running_loop() in (None, loop):
                return cast(T, loop.run_until_complete(task))
            return cast(T, _in_another_thread(loop, task))
        finally:
            task.cancel()  # After a time limit, it must not go on during the next call.


def _in_another_thread(loop: asyncio.AbstractEventLoop, task: asyncio.Future[Any]) -> Any:
    """A thread can run only one loop, and a notebook's already runs its own."""
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@cache
def _loop() -> asyncio.AbstractEventLoop:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner.get_loop()
