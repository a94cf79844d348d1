"""Runs all that a server does with its traffic besides answering it.

`OnlineLoop` is the entry point. With `--learn`, its `UpdateScheduler` starts two worker processes:
one for fast (few-shot) updates, and one for slow updates (retraining).
"""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from pawl.agent.retrieval import Neighbours
from pawl.agent.turns import TurnRequest
from pawl.core.errors import StoreError
from pawl.core.record import Json
from pawl.online import monitoring, worker
from pawl.online.canaries import CanaryRouter
from pawl.online.recorder import Recorder
from pawl.online.traffic import CORRECTED, WAITING, TrafficStore
from pawl.online.users import own_corrections
from pawl.project import plans
from pawl.project.corrections import CorrectionCheck
from pawl.sandbox.supervisor import SupervisedProcess
from pawl.serving.service import Service
from pawl.store.events import InitEvent, PlanEvent, TasksEvent

_PAUSE_AFTER_FAILURE = {"fast": 60.0, "slow": 600.0}
_PAUSE_WHEN_BUSY = 10.0
_GATE_FIRST = 600.0
"""Seconds for which fast updates wait for a gate that they have overtaken twice."""

log = logging.getLogger("pawl.serve")

_TICK = 0.25
_DRIFT_EVERY, _DRIFT_TURNS = 3.0, 20
_EXPIRE_EVERY = 600.0
_RETRY_AFTER = 10.0


class WorkerProcess:
    """Starts `worker.py` and talks to it. It ends when this process does, however that ends."""

    def __init__(self, speed: str, root: Path, on_event: Callable[[Json], None]) -> None:
        self.paused = False
        self._process = SupervisedProcess(
            [sys.executable, "-P", "-m", worker.__name__, speed, str(root)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        if os.name == "posix":
            os.set_blocking(self._pipe.fileno(), False)
        self._reader = threading.Thread(target=self._read, args=(speed, on_event), daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        return self._reader.is_alive()

    def send(self, command: bytes) -> None:
        with suppress(OSError, ValueError):
            self._pipe.write(command)

    def close(self) -> None:
        self._pipe.close()
        self._reader.join(5)
        self._process.stop()
        self._reader.join()

    def _read(self, speed: str, on_event: Callable[[Json], None]) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                on_event(json.loads(line))
        if (code := self._process.wait()) and not self._pipe.closed:
            on_event({"event": f"{speed}_update_failed", "fault": f"the process ended with {code}"})


class UpdateScheduler:
    """Decides when each kind of update starts, and pauses retraining while requests run."""

    def __init__(self, service: Service, traffic: TrafficStore) -> None:
        self._service, self._traffic = service, traffic
        self._store, self._settings = service.runtime.store, service.runtime.config.learn
        self._fast: WorkerProcess | None = None
        self._slow: WorkerProcess | None = None
        self._not_before = {"fast": 0.0, "slow": 0.0}
        self._updating, self._fast_is_owed, self._held, self._overtaken = False, True, False, 0
        self._lock = threading.Lock()
        self.events = Counter[str]()
        service.on_load.append(lambda _: self._pause_or_resume())

    @property
    def state(self) -> dict[str, str]:
        slow = "idle" if self._slow is None else "paused" if self._is_paused else "running"
        return {
            "fast": ("running" if self._updating else "idle") if self._settings.fast else "off",
            "slow": slow if self._settings.slow else "off",
        }

    def tick(self, *, canary: bool) -> None:
        """Starts whatever is due. A release would end a canary, so nothing starts during one."""
        settings, root, now = self._settings, self._service.runtime.root, time.monotonic()
        self._held = canary or not settings.is_in_window(datetime.now().time())
        if self._fast and not self._fast.is_alive:
            self._fast.close()
            self._fast, self._updating, self._fast_is_owed = None, False, True
        if self._slow and not self._slow.is_alive:
            self._slow.close()
            self._slow = None
        if settings.fast and now >= self._not_before["fast"]:
            self._fast = self._fast or WorkerProcess("fast", root, self._on_event)
            if not (canary or self._updating) and self._is_fast_due():
                self._updating, self._fast_is_owed = True, False
                self._fast.send(worker.UPDATE)
        ready = not (self._slow or self._held or self._updating) and now >= self._not_before["slow"]
        idle = not self._service.active and self._service.idle_seconds >= settings.idle
        if settings.slow and ready and idle and (cause := self._reason_to_retrain()):
            self._on_event({"event": "slow_update_began", "cause": cause})
            self._slow, self._overtaken = WorkerProcess("slow", root, self._on_event), 0
        self._pause_or_resume()

    def close(self) -> None:
        for process in (self._slow, self._fast):
            if process:
                process.close()

    @property
    def _is_paused(self) -> bool:
        return self._held or self._service.active > 0

    def _pause_or_resume(self) -> None:
        with self._lock:
            if (slow := self._slow) and (paused := self._is_paused) != slow.paused:
                slow.paused = paused
                slow.send(worker.PAUSE if paused else worker.GO)

    def _is_fast_due(self) -> bool:
        query = f"SELECT 1 FROM turns WHERE state = ? AND (revision > 1 OR {CORRECTED}) LIMIT 1"
        return self._fast_is_owed or bool(self._traffic.query(query, WAITING))

    def _reason_to_retrain(self) -> str:
        """Returns why a generation should start, if it should. It survives a restart."""
        history = self._store.history
        if plans.unfinished(self._store):
            return "an interrupted run"
        last = history.entries(InitEvent, PlanEvent)[-1]
        began = datetime.fromisoformat(last.time).timestamp() + 1
        if any(drift["time"] >= began for drift in self._traffic.drifts()):
            return "drift"
        added = (e.event for e in history.entries(TasksEvent) if e.seq > last.seq)
        from_feedback = (event for event in added if event.withdraws is not None)
        taken = sum(part.count for event in from_feedback for part in event.sets.values())
        # What waits for a person's approval would give the generation nothing new.
        cleared = "SELECT count(*) FROM turns WHERE state = ? AND (review = ? OR trusted AND ?)"
        recognises = bool(self._service.runtime.config.traffic.ner_models)
        waiting = self._traffic.query(cleared, WAITING, "approved", recognises)
        return "feedback" if taken + sum(n for (n,) in waiting) >= self._settings.slow_after else ""

    def _on_event(self, fields: Json) -> None:
        """Logs a worker's event, and sets when that worker may next start."""
        event, now = str(fields.pop("event")), time.monotonic()
        speed, failed = event.partition("_")[0], event.endswith("_failed")
        if failed:
            self._not_before[speed] = now + _PAUSE_AFTER_FAILURE[speed]
        elif event.endswith("_busy") or fields.get("result") == "busy":
            self._not_before[speed], self._fast_is_owed = now + _PAUSE_WHEN_BUSY, True
        elif event == "fast_update" and fields["result"] != "nothing new":
            self._not_before["fast"] = now + self._settings.fast_every
        elif event == "slow_update_overtaken":
            self._overtaken += 1
            if self._overtaken > 1:
                self._not_before["fast"] = now + _GATE_FIRST
        elif event in ("slow_update", "slow_update_dropped") and self._overtaken > 1:
            self._not_before["fast"] = now
        if event == "fast_update":
            self._updating = False
        elif event == "slow_update_training":  # It took the corrections that were waiting.
            self._fast_is_owed = True
        self.events[event] += 1
        log.log(logging.ERROR if failed else logging.INFO, event, extra={"fields": fields})


class OnlineLoop:
    """Connects recording, canaries, drift detection and learning to a running service."""

    def __init__(self, service: Service, learn: bool = False) -> None:
        """Starts the background jobs. Without `learn`, all but the updates still run."""
        self.runtime = service.runtime
        self.recorder = Recorder(self.runtime.store, self.runtime.config)
        self.check = CorrectionCheck(self.runtime)
        if learn:
            self.recorder.require_recording()
        self.canary_router = CanaryRouter(service, self.recorder)
        self.scheduler = UpdateScheduler(service, self.recorder.traffic) if learn else None
        # Its own connection, so that the model's thread never waits behind a write.
        self._corrections = TrafficStore(self.runtime.store.path)
        service.own_corrections = self._own_corrections
        self.counts = Counter[str]()
        """Of turns, of feedback and of each kind of drift."""
        self._checked_at, self._lock = 0, threading.Lock()
        service.on_finish.append(lambda _: self.count("turns"))
        self.canary_router.tick()  # A user of the canary meets it from the first request on.
        self._stop = threading.Event()
        # Apart, since a canary may wait minutes to load or for the write lock.
        jobs = {
            self.canary_router.tick: _TICK,
            self._check_drift: _DRIFT_EVERY,
            self._expire: _EXPIRE_EVERY,
        }
        jobs |= {self._learn: _TICK} if learn else {}
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name="pawl-traffic", daemon=True)
            for job in jobs.items()
        ]
        for thread in self._threads:
            thread.start()

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def close(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + 5
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        if self.scheduler:
            self.scheduler.close()
        self.canary_router.close()
        self.recorder.close()
        self._corrections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_corrections(self, turn: TurnRequest, specialist: str) -> Neighbours:
        """Finds none for a caller who names no user, and so may be anybody."""
        is_usual = turn.pair is None and turn.overrides.schema is None
        if turn.user and is_usual and self.recorder.settings.record:
            with suppress(StoreError):  # Recording the turn will report it.
                return own_corrections(self._corrections, turn.user, turn.request, specialist)
        return []

    def _repeat(self, job: Callable[[], None], every: float) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            try:
                job()
                pause = every
            except Exception as error:
                log.error("traffic_job_failed", exc_info=error)
                pause = max(every, _RETRY_AFTER)

    def _learn(self) -> None:
        assert self.scheduler is not None
        self.scheduler.tick(canary=self.canary_router.canary is not None)

    def _expire(self) -> None:
        if count := self.recorder.expire():
            log.info("traffic_expired", extra={"fields": {"turns": count}})

    def _check_drift(self) -> None:
        if (
            seen := self.counts["turns"] + self.counts["feedback"]
        ) < self._checked_at + _DRIFT_TURNS:
            return
        self._checked_at = seen
        for found in monitoring.detect_drift(self.runtime.store, self.recorder.traffic):
            self.count(found.kind)
            log.warning("drift", extra={"fields": {"kind": found.kind, "reason": found.text}})
