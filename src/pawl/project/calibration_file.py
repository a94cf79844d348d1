"""`calibration.json`: carries judges' calibrations through git, to checkouts that have no store.

It holds figures, and a judge's replies to Pawl's own probes. It holds no task and no case. Only the
gate on a pull request reads it, from the base revision, and it probes the judge to see whether
that is still the model which was calibrated.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from pawl.atomic import write_atomic
from pawl.core.errors import InputError
from pawl.core.record import Json, Record
from pawl.gate.amendments import files_in_force
from pawl.gate.contract import JudgeRules
from pawl.gate.evidence import Calibration
from pawl.project.models import Models
from pawl.store.events import CalibrationEvent, ProbesEvent
from pawl.store.store import Store

CALIBRATION = "calibration.json"


class _Judge(Record):
    calibration: Calibration
    cases: str | None = None
    """The digest of the file of cases that the contract named."""
    served: str = ""
    fingerprint: Json = {}
    fingerprints: int = Field(default=0, ge=0, le=10_000)
    """For a judge at an endpoint: its name, its latest fingerprint, and how many it has had."""


class _File(Record):
    version: Literal[1]
    judges: dict[str, _Judge]
    """By domain."""


def write(models: Models, domain: str, rules: JudgeRules, found: Calibration) -> None:
    """Puts a domain's calibration in the file, in place of its last."""
    store, path = models.store, models.root / CALIBRATION
    entry = _Judge(calibration=found, cases=files_in_force(store).get(rules.cases))
    if endpoint := models.endpoint_behind(models.model(rules.model)):
        known = endpoint.fingerprints()
        probed = {"served": endpoint.name, "fingerprints": len(known)}
        entry = entry.model_copy(update=probed | {"fingerprint": json.loads(store.get(known[-1]))})
    others: dict[str, _Judge] = {}
    with suppress(InputError):  # Calibrating is how a damaged file is mended.
        others = _read(path)
    whole = _File(version=1, judges=others | {domain: entry})
    write_atomic({path: f"{json.dumps(whole.to_json(), indent=1)}\n".encode()})


def restore(path: Path, store: Store) -> None:
    """Enters the file's calibrations, if there is one, in a store that has probed no endpoint."""
    from pawl.backends.endpoint.fingerprint import Fingerprint

    judges = sorted(_read(path).values(), key=lambda judge: judge.fingerprints)
    for judge in {each.served: each for each in judges if each.served}.values():
        try:
            blob = store.put_record(Fingerprint.model_validate(judge.fingerprint))
        except ValidationError:
            raise _damaged(path) from None
        # A model's identity holds the number of its fingerprints, so a change adds one more.
        for _ in range(judge.fingerprints):
            store.history.append(ProbesEvent(served=judge.served), blobs=[blob])
    for judge in judges:
        store.history.append(
            CalibrationEvent(calibration=judge.calibration.to_json(), file=judge.cases)
        )


def _read(path: Path) -> dict[str, _Judge]:
    try:
        return _File.model_validate_json(path.read_bytes()).judges if path.is_file() else {}
    except ValidationError:
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    mend = "Run `pawl judge calibrate`, and commit the file that it writes."
    return InputError("this is no calibration that Pawl can read", file=path, mend=mend)
