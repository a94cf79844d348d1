"""Keeps a harness's programs and URLs from being run or reached until a user has trusted them.

Trust is an entry in the ledger, signed with a key that is kept outside the workspace. A store that
arrives in a checkout therefore grants nothing. The URLs and secrets that were taken out of HCP
files stay on this machine too, in private.json.
"""

import hmac
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from pawl.agent.tools.variables import Variables, refuse
from pawl.atomic import write_atomic
from pawl.core.digests import canonical, short
from pawl.core.errors import InputError, StoreError
from pawl.core.harness import Harness
from pawl.core.record import Record
from pawl.harness.hcp.writer import working_folder
from pawl.harness.trust import describe, names_used, program_digest
from pawl.project.config import HARNESS
from pawl.store.disk import writing
from pawl.store.events import TrustEvent
from pawl.store.store import Store

Values = dict[str, str]

STATE_VARIABLE = "XDG_STATE_HOME"
"""The folder under which Pawl keeps the key that signs `pawl trust`. If unset, it is
`~/.local/state`."""
_KEY_BYTES = 32


class PrivateValues(Record):
    """Values by variable, under the digest of the program that they belong to."""

    version: Literal[1]
    offered: dict[str, Values] = {}
    """As last read from a file. Nothing runs on them until they are trusted."""
    trusted: dict[str, Values] = {}
    """The latest last."""


def offer(store: Store, harness: Harness, values: Values) -> None:
    """Keeps the values that were taken out of a harness's file, for a user to trust."""
    if (program := program_digest(harness)) is None:
        return
    private = read_private(store.path)
    offered = dict(private.offered)
    if needed := _needed(harness, values):
        offered[program] = needed
    elif program in private.trusted:
        offered.pop(program, None)  # A file that spells out none means those that are trusted.
    if offered != private.offered:
        write_private(store.path, private.model_copy(update={"offered": offered}))


def ask_and_grant(
    store: Store, harness: Harness, confirm: Callable[[list[str]], bool] | None
) -> bool:
    """Shows `confirm` what would run, trusts it if that agrees, and says whether it may now run."""
    values = values_for(store, harness)
    if confirm is not None and not confirm(describe(harness.equipment, values)):
        return not awaits_trust(store, harness)
    with store.writer("trust"):  # Not before: a person may take long to answer.
        grant(store, harness, values)
    return True


def grant(store: Store, harness: Harness, values: Values | None = None) -> None:
    """Records trust in the harness's programs, with the `values` that the user was shown."""
    values = values_for(store, harness) if values is None else values
    if (program := program_digest(harness)) is None or trusted_values(store, harness) == values:
        return
    seal = _signature(trust_key(make=True) or b"", program, values)
    private = read_private(store.path)
    others = {name: held for name, held in private.trusted.items() if name != program}
    if values or others != private.trusted:
        write_private(
            store.path, private.model_copy(update={"trusted": others | {program: values}})
        )
    store.history.append(TrustEvent(program=program, seal=seal))


def revoke(store: Store, harness: Harness) -> None:
    if trusted_values(store, harness) is not None:
        store.history.append(TrustEvent(program=program_digest(harness), seal=None))


def awaits_trust(store: Store, harness: Harness) -> bool:
    """Tells whether the harness would run something that has not been trusted as it is now."""
    return bool(program_digest(harness)) and trusted_values(store, harness) != values_for(
        store, harness
    )


def trusted_values(store: Store, harness: Harness) -> Values | None:
    """Returns the trusted values, or None unless exactly this program was trusted."""
    if (program := program_digest(harness)) is None or (key := trust_key(make=False)) is None:
        return None
    values = read_private(store.path).trusted.get(program, {})
    said = [e.seal for e in store.history.events(TrustEvent) if e.program == program]
    seal = _signature(key, program, values)
    return values if [s for s in said if s in (seal, None)][-1:] == [seal] else None


def values_for(store: Store, harness: Harness) -> Values:
    """Returns the values that trusting it now would use: its file's, or the last trusted."""
    private, program = read_private(store.path), program_digest(harness) or ""
    sources = (
        *private.trusted.values(),
        private.trusted.get(program, {}),
        private.offered.get(program, {}),
    )
    return _needed(harness, {name: v for values in sources for name, v in values.items()})


def holds(store: Store, harness: Harness, values: Values) -> bool:
    """Tells whether every value that the harness needs from `values` is also kept here."""
    needed = _needed(harness, values) if values and program_digest(harness) else {}
    return not needed or needed.items() <= values_for(store, harness).items()


def variables_of(root: Path, store: Store, harness: Harness, pair: str) -> Variables:
    """Returns the variables that a harness runs on, if it is trusted."""
    folder = root / HARNESS / working_folder(harness.kept)
    return Variables(harness.equipment.env, root, folder, require_trust(store, harness, pair))


def require_trust(store: Store, harness: Harness, pair: str) -> Values:
    """Returns the trusted values, or raises `InputError`. This is where trust is enforced."""
    if (values := trusted_values(store, harness)) is None:
        raise InputError(
            f"the pair {short(pair)} runs programs or names a server, and is not trusted",
            mend=f"`pawl trust {short(pair)}` shows what it would run, and asks.",
        )
    return values


def model_address(root: Path, store: Store, harness: Harness, pair: str) -> tuple[str, str] | None:
    """Returns the URL and key that the harness itself names, each empty if it names none."""
    names = (harness.equipment.provider.base_url_env, harness.equipment.provider.api_key_env)
    if not any(names):
        return None
    variables = variables_of(root, store, harness, pair)
    url, key = (name and variables.value(name).strip() for name in names)
    variables.require()
    refuse(variables.faults())
    return url, key


def read_private(store: Path) -> PrivateValues:
    file = store / "private.json"
    try:
        return PrivateValues.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return PrivateValues(version=1)
    except (OSError, ValidationError):
        mend = "Upgrade Pawl, or delete the file and import the harness again."
        raise StoreError(
            "this file is damaged, or from a later Pawl", file=file, mend=mend
        ) from None


def write_private(store: Path, private: PrivateValues) -> None:
    with writing(store):
        write_atomic({store / "private.json": private.to_bytes()}, private=True)


def trust_key(*, make: bool) -> bytes | None:
    """Returns the signing key from the user's home, where no checkout reaches."""
    state = Path(os.environ.get(STATE_VARIABLE) or ".")
    folder = (state if state.is_absolute() else Path.home() / ".local" / "state") / "pawl"
    file = folder / "trust.key"
    with writing(file):
        if make and not file.exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_atomic({file: secrets.token_bytes(_KEY_BYTES)}, private=True)
        key = file.read_bytes() if os.path.exists(file) else None  # noqa: PTH110
    if key is not None and len(key) != _KEY_BYTES:
        raise StoreError("this key is damaged", file=file, mend="Delete it, and run `pawl trust`.")
    return key


def _needed(harness: Harness, values: Values) -> Values:
    names = names_used(harness)
    return {name: value for name, value in sorted(values.items()) if name in names}


def _signature(key: bytes, program: str, values: Values) -> str:
    return hmac.new(key, canonical([program, values]), "sha256").hexdigest()
