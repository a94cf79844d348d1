"""Resolves the environment variables that a harness names, and masks their values in messages."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.harness import Env
from pawl.harness.hcp.files import normal_path, read_file
from pawl.harness.hcp.secrets import PREFIX, VARIABLE
from pawl.harness.hcp.text import decode

WORKSPACE = "PAWL_WORKSPACE"
"""Set by Pawl for tools, MCP servers and hooks: the path of the workspace."""
INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")

_QUOTED = re.compile(r"""(["'])(.*?)\1\s*(?:#.*)?""")
_COMMENT = re.compile(r"\s#")


class Variables:
    """The values of a harness's variables. An unset one reads as empty, and is reported later."""

    def __init__(self, env: Env, root: Path, folder: Path, private: Mapping[str, str]) -> None:
        """`env.files` lie in `folder`. `private` is what was taken out of the HCP file."""
        self._env, self._private = env, private
        self._missing: dict[str, None] = {}
        self._secrets: dict[str, str] = {}
        paths = [folder / normal_path(name) for name in env.files]
        self._absent = [str(path) for path in paths if not os.path.lexists(path)]
        filed: dict[str, str] = {}
        for path in (path for path in paths if str(path) not in self._absent):
            filed |= _read_env_file(path)
        # No file stands in for a value that a person has trusted.
        filed = {name: value for name, value in filed.items() if name not in private}
        self._values = {**os.environ, **filed} if env.override else {**filed, **os.environ}
        self._values[WORKSPACE] = str(root)
        self._values |= {name: self.expand(value) for name, value in env.set.items()}

    def value(self, name: str) -> str:
        if name in self._values:
            found = self._values[name]
        elif name in self._private:
            found = VARIABLE.sub(lambda inner: self._given(inner[1]), self._private[name])
        else:
            return self._given(name)
        if name not in (WORKSPACE, *INHERITED, *self._env.set) or name in self._private:
            self._secrets[name] = found
        return found

    def expand(self, text: str) -> str:
        return VARIABLE.sub(lambda found: self.value(found[1]), text)

    def expand_own(self, command: str) -> str:
        """Restores only what Pawl took out of this shell command. The shell expands the rest."""

        def put_back(found: re.Match[str]) -> str:
            own = found[1].startswith(PREFIX) and found[1] != WORKSPACE
            return self.value(found[1]) if own else found[0]

        return VARIABLE.sub(put_back, command)

    def for_processes(self) -> dict[str, str]:
        """Returns the environment of the processes of tools and hooks."""
        env = self._env
        present = [name for name in env.optional if name in self._values]
        names = (WORKSPACE, *env.required, *env.passthrough, *present, *env.set)
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        return inherited | {name: self.value(name) for name in names}

    def require(self) -> None:
        """Reads every required variable, so that `faults` reports those that are not set."""
        for name in (*self._env.required, *self._env.passthrough):
            self.value(name)

    def hide(self, text: str) -> str:
        """Masks the secrets in a message that quotes a process or a library."""
        for secret in sorted(self._secrets.values(), key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) >= 8 else text
        return text

    def digest(self) -> str:
        """Returns a digest of the values read so far, but for those that every process inherits."""
        # As bytes, since a variable need not be valid text.
        return digest({name: os.fsencode(v).hex() for name, v in sorted(self._secrets.items())})

    def faults(self) -> list[str]:
        faults = [f"the environment variable {name} is not set" for name in self._missing]
        return faults and faults + [
            f"{path}, in `env.files`, is not there" for path in self._absent
        ]

    def _given(self, name: str) -> str:
        if name not in self._values:
            self._missing[name] = None
        self._secrets[name] = self._values.get(name, "")
        return self._secrets[name]


def refuse(faults: list[str]) -> None:
    """Raises one `InputError` that lists all these faults, if there are any."""
    if faults:
        listed = f" {faults[0]}" if len(faults) == 1 else "".join(f"\n- {f}" for f in faults)
        mend = "Set what is missing, or correct the harness and commit it."
        raise InputError(f"the harness cannot start:{listed}", mend=mend)


def _read_env_file(path: Path) -> dict[str, str]:
    values = {}
    for n, line in enumerate(decode(read_file(path), str(path)).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if not equals or not name.strip():
            mend = "Write NAME=value, or start the line with #."
            raise InputError("this line sets no variable", file=path, line=n, mend=mend)
        quoted = _QUOTED.fullmatch(value.strip())
        if not quoted and value.lstrip()[:1] in ("'", '"'):
            mend = "Close the quote on this line. Set a value of several lines in your environment."
            raise InputError("this value's quote does not end it", file=path, line=n, mend=mend)
        value = quoted[2] if quoted else _COMMENT.split(value)[0].strip()
        values[name.strip().removeprefix("export ").strip()] = value
    return values
