"""A registry of published specialists, in a folder or at an fsspec URL. No workspace is needed.

It holds `cards/NAME@VERSION@DIGEST.json`, and each card's files under `files/DIGEST/`. No file ever
gets other content and none is shared, so publishers need no lock and no server.
"""

import os
import random
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from pawl.core.digests import digest_bytes, short
from pawl.core.errors import BusyError, InputError, PawlError, StoreError
from pawl.core.record import Record
from pawl.core.safe_json import parse_json
from pawl.core.verdicts import Outcome

Line = Annotated[str, Field(min_length=1, max_length=200)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

_SECRET = re.compile(r"(?<=://)[^/@\s]*@|\?\S*")
_ABSENT = (FileNotFoundError, NotADirectoryError)

MAX_CARD = 64 * 2**10
"""Bytes in the card of a published specialist."""
MAX_FILE = 4 * 2**30
"""Bytes in one file of a published specialist."""
_TRIES = 40
_SLOT = re.compile(r"(\w[\w.-]{0,63})@([1-9]\d{0,8})@([0-9a-f]{64})\.(json|removed)", re.ASCII)
_SHORTEST_DIGEST = 12

VARIABLE = "PAWL_REGISTRY"
"""The registry's folder or fsspec URL, for commands that are given no `--registry`."""


class FileInfo(Record):
    sha256: Digest
    size: int = Field(ge=0)


class Claim(Record):
    """What the publisher's gate found, on the publisher's tasks. No receiver's gate reads it."""

    verdict: Outcome
    """On the whole pair."""
    tasks: int
    """This specialist's sealed ones. The scores are on them."""
    before: float
    after: float
    p_value: float
    stopped_early: bool = False


class Card(Record):
    """What a registry says of one version of a specialist."""

    format: Literal[1]
    name: Line
    description: Annotated[str, Field(max_length=4000)] = ""
    owner: Line
    licence: Line
    model: Line
    base: Line
    """The digest of the model's files."""
    files: dict[str, FileInfo]
    evidence: Claim | None = None
    published: Line
    """In ISO 8601."""


@dataclass(frozen=True)
class Published:
    """A card, with the version that it has in a registry."""

    version: int
    digest: str
    """Of the card, and so of every file."""
    card: Card

    @property
    def ref(self) -> str:
        return f"{self.card.name}@{self.version}"


class Slot(NamedTuple):
    """The parts of a card's file name."""

    name: str
    version: int
    digest: str
    ending: str = "json"
    """`removed` keeps a version's number from being given to other content."""

    @property
    def file(self) -> str:
        return f"cards/{self.name}@{self.version}@{self.digest}.{self.ending}"


def open_registry(url: str | PathLike[str] | None) -> "Registry":
    """Opens the registry at `url`, or else the one that PAWL_REGISTRY names."""
    if not (found := os.fspath(url or os.environ.get(VARIABLE, "")).strip()):
        mend = f"Give --registry with a folder or a URL, or set {VARIABLE}."
        raise InputError("no registry is named", mend=mend)
    return Registry(found)


class Registry:
    """Lists, fetches, publishes and removes specialists, and checks each against its digest."""

    def __init__(self, url: str) -> None:
        self._files = RegistryFiles(url)
        self.shown = self._files.shown

    def listed(self, name: str, on_fault: Callable[[InputError], None]) -> list[Published]:
        """Lists every version of `name`, or of all if it is empty. Bad cards go to `on_fault`."""
        slots, found = self._present(name), []
        for slot, data in zip(slots, self._files.read_all([s.file for s in slots]), strict=True):
            try:
                found += [] if data is None else [self._checked(slot, data)]
            except InputError as error:
                on_fault(error)
        return found

    def find(self, ref: str) -> Published:
        """Finds `NAME` (the latest), `NAME@VERSION`, or `NAME@DIGEST` by the digest's start."""
        slot = self._resolve(ref)
        return self._checked(slot, self._files.read(slot.file, MAX_CARD) or b"")

    def fetch(self, found: Published, file: str) -> bytes:
        part, where = found.card.files[file], f"files/{found.digest}/{file}"
        if part.size > MAX_FILE:
            raise InputError(f"{found.ref} is refused: {file} has over {MAX_FILE // 2**30} GB")
        data = self._files.read(where, part.size)
        if data is None or digest_bytes(data) != part.sha256:
            raise self._altered(found.ref, f"{file} is missing" if data is None else file, where)
        return data

    def publish(self, card: Card, files: Mapping[str, bytes]) -> Published:
        """Publishes a card as the next version. Its files go first, so it never lacks one."""
        for latest in self.listed(card.name, lambda _: None)[-1:]:
            if (latest.card.owner, latest.card.name) != (card.owner, card.name):
                cause = f"{latest.card.name} is published here by {latest.card.owner}"
                raise InputError(cause, file=self.shown, mend="Give yours another name with --as.")
            if latest.card.model_copy(update={"published": card.published}) == card:
                self._restore(latest, files)
                return latest
        name = card.digest()
        for file, data in files.items():
            self._files.write(f"files/{name}/{file}", data)
        for attempt in range(_TRIES):
            slots = self._slots(card.name)
            mine = Slot(card.name, max((slot.version for slot in slots), default=0) + 1, name)
            self._files.write(mine.file, card.to_bytes())
            # Of two that take one number, the later to look sees the other, and steps aside.
            if [slot for slot in self._slots(card.name) if slot.version == mine.version] == [mine]:
                return Published(version=mine.version, digest=name, card=card)
            self._files.remove(mine.file)
            time.sleep(random.uniform(0, 0.02 * (attempt + 1)))
        raise BusyError("others keep taking the next version", file=self.shown, mend="Try again.")

    def remove(self, ref: str, *, every: bool) -> list[str]:
        """Removes one version or all, even unreadable ones, and returns their refs."""
        if every == ("@" in ref):
            mend = "Give NAME@VERSION, or NAME and --all."
            raise InputError("it is not clear which versions to remove", mend=mend)
        slots = [self._resolve(ref)]
        slots = self._present(ref) if every else slots
        for slot in slots:
            self._files.write(slot._replace(ending="removed").file, b"\n")
            self._files.remove(slot.file)
            if all(other.digest != slot.digest for other in self._present(slot.name)):
                self._files.remove(f"files/{slot.digest}")
        return [f"{slot.name}@{slot.version}" for slot in slots]

    def _restore(self, found: Published, files: Mapping[str, bytes]) -> None:
        """Rewrites the files that were altered or lost, when the same card is published again."""
        for file, data in files.items():
            if self._files.read(where := f"files/{found.digest}/{file}", len(data)) != data:
                self._files.write(where, data)

    def _resolve(self, ref: str) -> Slot:
        name, at, which = ref.partition("@")
        slots = self._present(name) if name else []
        if len(which) >= _SHORTEST_DIGEST:
            found = [slot for slot in slots if slot.digest.startswith(which.lower())][-1:]
        else:
            wanted = which if at else str(max((slot.version for slot in slots), default=0))
            found = [slot for slot in slots if str(slot.version) == wanted]
        if len(found) > 1:
            either = " or ".join(f"{slot.name}@{short(slot.digest)}" for slot in found)
            raise InputError(
                f"{ref} names two specialists", file=self.shown, mend=f"Give {either}."
            )
        if not found:
            known = ", ".join(str(slot.version) for slot in slots[-20:])
            mend = f"Its versions are {known}." if known else "`pawl registry list` names them."
            raise InputError(f"there is no specialist {ref[:160]!r}", file=self.shown, mend=mend)
        return found[0]

    def _present(self, name: str) -> list[Slot]:
        return [slot for slot in self._slots(name) if slot.ending == "json"]

    def _slots(self, name: str) -> list[Slot]:
        """Lists the cards of a name. Case is ignored, as it is on some disks."""
        sizes = self._files.sizes("cards") or {}
        found = (_SLOT.fullmatch(file) for file, size in sizes.items() if size <= MAX_CARD)
        slots = (Slot(each[1], int(each[2]), each[3], each[4]) for each in found if each)
        return sorted(slot for slot in slots if name.lower() in ("", slot.name.lower()))

    def _checked(self, slot: Slot, data: bytes) -> Published:
        ref = f"{slot.name}@{slot.version}"
        if digest_bytes(data) != slot.digest:
            raise self._altered(ref, "its card", slot.file)
        try:
            card = Card.model_validate(parse_json(data.decode()))
        except ValueError as error:
            cause = f"{ref} is refused: its card is not one that this Pawl can read"
            mend = "If a later Pawl published it, upgrade Pawl."
            raise InputError(cause, file=f"{self.shown}/{slot.file}", mend=mend) from error
        if card.name != slot.name:
            raise self._altered(ref, "its name", slot.file)
        return Published(version=slot.version, digest=slot.digest, card=card)

    def _altered(self, ref: str, what: str, file: str) -> InputError:
        fault = what if what.endswith("missing") else f"{what} does not match its digest"
        return InputError(
            f"{ref} is refused: it was altered after publishing, and {fault}",
            file=f"{self.shown}/{file}",
            mend="Ask its owner to publish it again.",
        )


class RegistryFiles:
    """Reads and writes a registry's files through fsspec, and explains each failure."""

    def __init__(self, url: str) -> None:
        from fsspec.core import url_to_fs

        self.shown = _SECRET.sub("", url)
        try:
            self._fs: Any
            self._fs, root = url_to_fs(url)
        except ImportError as error:
            mend = "Install the fsspec package for it, such as s3fs or gcsfs."
            raise InputError(f"this URL needs more: {error}", file=self.shown, mend=mend) from error
        except Exception as error:
            cause = f"no registry can be here: {_SECRET.sub('', str(error))}"
            mend = "Give a folder, or a URL such as s3://bucket/registry."
            raise InputError(cause, file=self.shown, mend=mend) from error
        self._root = str(root).rstrip("/")

    def sizes(self, folder: str) -> dict[str, int] | None:
        """Returns the size of each file in a folder, or None if there is no such folder."""
        with self._failing("read"), suppress(*_ABSENT):
            self._fs.invalidate_cache()
            listed = self._fs.ls(self._path(folder), detail=True)
            return {each["name"].rpartition("/")[2]: each.get("size") or 0 for each in listed}
        return None

    def read(self, name: str, most: int) -> bytes | None:
        """Reads at most `most` + 1 bytes, so that a longer file shows and costs nothing."""
        with self._failing("read"), suppress(*_ABSENT), self._fs.open(self._path(name)) as file:
            return bytes(file.read(most + 1))
        return None

    def read_all(self, names: Sequence[str]) -> list[bytes | None]:
        """Reads several files, concurrently where the file system can."""
        paths = [self._path(name) for name in names]
        with self._failing("read"):
            found = self._fs.cat_ranges(paths, None, None, on_error="return") if paths else []
            for error in (e for e in found if isinstance(e, Exception)):
                if not isinstance(error, _ABSENT):
                    raise error
        return [data if isinstance(data, bytes) else None for data in found]

    def write(self, name: str, data: bytes) -> None:
        """Writes a file under another name and moves it, so that no reader sees a part."""
        folder, draft = name.rpartition("/")[0], self._path(f"drafts/{secrets.token_hex(12)}")
        with self._failing("written"):
            for each in ("drafts", folder):
                self._fs.makedirs(self._path(each), exist_ok=True)
            try:
                self._fs.pipe_file(draft, data)
                self._fs.mv(draft, self._path(name))
            except BaseException:
                with suppress(Exception):
                    self._fs.rm_file(draft)
                raise

    def remove(self, name: str) -> None:
        with self._failing("written"), suppress(*_ABSENT):
            self._fs.rm(self._path(name), recursive=True)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _failing(self, done: str) -> Iterator[None]:
        try:
            yield
        except PawlError:
            raise
        except Exception as error:  # Each file system fails in its own way.
            detail = _SECRET.sub("", str(error)) or type(error).__name__
            mend = "Check the address and your rights there, and run the same command again."
            cause = f"the registry cannot be {done}: {detail}"
            raise StoreError(cause, file=self.shown, mend=mend) from error
