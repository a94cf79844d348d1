"""Loads a user's Python file, such as a checker or an environment, and works out its digest.

The file is trusted, and runs in Pawl's process. Scores are cached under its digest, so that must
change with an edit to the file, to the code that it imports (`imported_by`), or to the data that
they read (`DataFiles`). `UserFile` puts these together.

Which data the code reads is known only once it has run, and the digest is needed before. So the
store keeps each data file's digest from when it was first seen, and the code's digest covers only
the files that differ from that. Finding a new file leaves it as it is, which is right: no earlier
score depended on that file.
"""

import ast
import importlib.util
import inspect
import json
import numbers
import os
import re
import signal
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

from pawl.core.digests import digest, digest_bytes, short
from pawl.core.errors import InputError, StoreError
from pawl.core.imports import files_along, imports_of, nodes_of

_NOT_THE_USERS = (
    Path(sysconfig.get_path("stdlib")),
    Path(sysconfig.get_path("platstdlib")),
    Path(__file__).parents[1],
)
_seen: dict[Path, bytes] = {}
"""The source of each of the users' modules, as it was when a file that imports it was loaded."""


class UserFile:
    """A user's Python file that has been run, with its names and its digest."""

    def __init__(self, path: Path, what: str, root: Path | None = None) -> None:
        """`what` names it in messages: "checker", "environment". `root` is the workspace."""
        self.path = path.absolute()
        try:
            source = path.read_bytes()
        except (OSError, ValueError) as error:
            raise InputError(
                f"the {what} cannot be read: {getattr(error, 'strerror', error)}",
                file=path,
                mend="Give the path of a Python file, as FILE.py:NAME.",
            ) from None
        data, folders = DataFiles(self.path, root), [self.path.parent]
        before = imported_by({self.path: source}, folders)
        with _RUNNING:
            forget_stale(before.sources, self.path.parent, data.modules)
        data.watch(before.sources, _edited_meanwhile)
        # The bytes that were hashed are the bytes that run: no stale .pyc can stand in for them.
        module = ModuleType(f"_pawl_user_{short(digest_bytes(source))}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        self.names = vars(module)
        try:
            with self.running():
                exec(compile(source, self.path, "exec", dont_inherit=True), self.names)
        except (Exception, SystemExit, UserCodeStopped) as error:
            raise InputError(
                f"the {what} does not load: {type(error).__name__}: {error}",
                file=self.path,
                line=self.line_of(error),
                mend="Fix the file so that Python can import it.",
            ) from error
        # Only now is it known what the file adds to the import path.
        code = imported_by(before.sources, folders)
        with _RUNNING:
            forget_stale(code.sources, self.path.parent)
        data.watch(code.sources, _edited_meanwhile)
        self.digest = digest([code.digest(), data.edits])
        """Of the file, of all that it imports, and of the data that they read."""

    def get(self, name: str) -> Callable[..., Any]:
        """Returns the function or class of that name."""
        found: Callable[..., Any] | None = self.names.get(name)
        if not callable(found):
            own = [
                key
                for key, value in self.names.items()
                if inspect.isfunction(value)
                or (inspect.isclass(value) and value.__module__ == self.names["__name__"])
            ]
            raise InputError(
                f"there is no function or class {name!r}",
                file=self.path,
                mend=f"Name one of: {', '.join(own)}." if own else "Define it in that file.",
            )
        return found

    def running(self) -> AbstractContextManager[None]:
        """Lets code import from the file's folder, and sends what it prints to standard error."""
        return _running_in(self.path.parent)

    def line_of(self, error: BaseException) -> int | None:
        """Returns the last line of this file that an error passed through."""
        if isinstance(error, SyntaxError) and error.filename == str(self.path):
            return error.lineno
        frames = traceback.extract_tb(error.__traceback__)
        return next((f.lineno for f in reversed(frames) if f.filename == str(self.path)), None)


class UserCodeStopped(BaseException):
    """Stops the user's code. It is no `Exception`, so that their `except Exception` lets it by."""


def _edited_meanwhile(path: Path) -> NoReturn:
    """Stops the code, whose result would be cached beside those from the file as it was."""
    raise UserCodeStopped(f"{path} has changed since the start. Run the command again")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `UserCodeStopped` after so long.

    Only the main thread can be interrupted, and not on Windows.
    """
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise UserCodeStopped(f"it ran for over {seconds:g} s")

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def as_score(value: Any) -> float | None:
    """Returns a truth value or a number from 0 to 1 as a score, and None for anything else."""
    number = as_number(value, truth_values=True)
    return number if number is not None and 0 <= number <= 1 else None


def as_number(value: Any, *, truth_values: bool) -> float | None:
    """Returns a number of any library as a float, and None for anything else."""
    if getattr(value, "shape", None) == ():
        value = value.item()  # NumPy's bool is not a number.
    if isinstance(value, Decimal) and value.is_finite():
        value = float(value)
    if isinstance(value, numbers.Real) and (truth_values or not isinstance(value, bool)):
        with suppress(OverflowError):
            return float(value)
    return None


@contextmanager
def _running_in(folder: Path) -> Iterator[None]:
    """Sends standard output to standard error, down to the descriptor that child processes use."""
    with _RUNNING:
        stdout = sys.stdout
        stdout.flush()
        saved = os.dup(1)
        os.dup2(2, 1)
        path = sys.path[:]
        sys.path.append(str(folder))
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            # Entries that the user's code added stay, for the imports that it makes later.
            if str(folder) in sys.path[len(path) :]:
                sys.path.pop(sys.path.index(str(folder), len(path)))
            stdout.flush()
            os.dup2(saved, 1)
            os.close(saved)


def is_library(path: Path) -> bool:
    """Returns whether a file belongs to Python, to Pawl or to an installed package."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or any(map(path.is_relative_to, _NOT_THE_USERS))


@dataclass
class ImportedCode:
    """The code that a user's file depends on."""

    sources: dict[Path, bytes] = field(default_factory=dict)
    """The user's own modules, with their content."""
    versions: dict[str, str] = field(default_factory=dict)
    """The installed distributions that they import."""

    def digest(self) -> str:
        """Returns a digest that holds no folder, so it is the same in another checkout."""
        files = sorted((path.name, digest_bytes(data)) for path, data in self.sources.items())
        return digest([files, sorted(self.versions.items())])


def imported_by(sources: Mapping[Path, bytes], folders: Sequence[Path]) -> ImportedCode:
    """Finds all that these sources import, at any depth, from `folders` or from `sys.path`."""
    found, waiting = ImportedCode(dict(sources)), list(sources)
    search = [*folders, *(Path(entry).absolute() for entry in sys.path)]
    search = [folder for folder in dict.fromkeys(search) if not is_library(folder)]
    while waiting:
        file = waiting.pop()
        for level, name in imports_of(found.sources[file]):
            top = name.partition(".")[0]
            if level:
                files = _under(file.parents[level - 1 : level], name)
            elif top in sys.stdlib_module_names or top == "pawl" or not top.isidentifier():
                continue
            elif not (files := _under(search, name) or _under(_editable(top), name)):
                found.versions |= _versions(top)
            for path in (path for path in files if path not in found.sources):
                with suppress(OSError):
                    found.sources[path] = path.read_bytes()
                    waiting.append(path)
    return found


def forget_stale(
    sources: Mapping[Path, bytes], folder: Path, also: Set[Path] = frozenset()
) -> None:
    """Makes Python import again what was edited, `also`, and another workspace's modules of the
    same name.

    Otherwise a process that lives on would run old code under the digest of the new.
    """
    edited = {path for path, text in sources.items() if _seen.get(path, text) != text}
    tops = {Path(p.relative_to(folder).parts[0]).stem for p in sources if folder in p.parents}
    theirs = {
        top
        for top in tops
        for place in _places_of(sys.modules.get(top))
        if folder not in place.parents and any(p.is_relative_to(place) for p in _seen)
    }
    stale = {*also, *(sources if edited else ())}
    for name, module in list(sys.modules.items()) if theirs or stale else ():
        if name.startswith(("__main__", "_pawl_user_")):
            continue
        file = Path(str(inspect.getattr_static(module, "__file__", "")))
        if name.partition(".")[0] in theirs or file in stale:
            del sys.modules[name]
            package, _, own = name.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).pop(own, None)
    for path in sources.keys() - _seen.keys() | edited | also:
        # Bytecode is checked by the second and the size, and so can outlast a quick edit.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(path))).unlink()
    for place, entry in enumerate(sys.path):  # An environment leaves its folder there.
        if any(path in _seen for top in tops for path in _under([Path(entry)], top)):
            sys.path[place:place] = [] if Path(entry) == folder else [str(folder)]
            break
    _seen.update(sources)
    importlib.invalidate_caches()


def _places_of(module: ModuleType | None) -> list[Path]:
    """Returns a package's folders, or a module's file."""
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return [Path(place) for place in places if place]


def _under(folders: Iterable[Path], name: str) -> list[Path]:
    """Returns the files of an import, from the first folder that has any."""
    found = (list(files_along(folder, name, Path.is_file)) for folder in folders)
    return next(filter(None, found), [])


def _editable(top: str) -> list[Path]:
    """Returns the folder of a package that an editable install adds outside `sys.path`."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return [Path(place).parent for place in places or () if place and not is_library(Path(place))]


def _versions(top: str) -> dict[str, str]:
    from importlib.metadata import version

    return {name: version(name) for name in _distributions().get(top, ())}


@cache
def _distributions() -> Mapping[str, list[str]]:
    from importlib.metadata import packages_distributions

    return packages_distributions()


_VERSION = 1
_STORE, _FOLDER = ".pawl", "reads"
_LARGEST_HASHED = 32 * 2**20
_FILE_NAME = re.compile(r"[\w./\\:~ -]{0,200}\w\.[A-Za-z]\w{0,9}")
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_WRITES = os.O_WRONLY | os.O_RDWR
_NO_DATA = ("/proc/", "/sys/", "/dev/")

READ, NAMED, WRITTEN = "read", "named", "written"
"""`named`: the source spells its name, so a C library or another process may read it."""

_watched: dict[str, dict[Path, "DataFiles"]] = {}
"""By the file name of a module, what is told of its reads, for each user's file that imports it."""
_pinned: dict[Path, str] = {}
_in_hook = threading.local()


class DataFiles:
    """Tracks the files that one user's file has been seen to read, in one workspace."""

    def __init__(self, file: Path, root: Path | None) -> None:
        """Without a workspace at `root` nothing is cached, and nothing is kept."""
        self._file, self._root, self._since = file, root and root.absolute(), time.time_ns()
        self._log: Path | None = None
        if self._root and (self._root / _STORE).is_dir() and file not in _pinned:
            name = short(digest(os.path.relpath(file, self._root)))
            self._log = self._root / _STORE / _FOLDER / f"{name}.jsonl"
        self._first: dict[str, str] = {}
        self._kinds: dict[str, str] = {}
        for name, kind, content in self._logged():
            self._first.setdefault(name, content)
            self._kinds[name] = WRITTEN if self._kinds.get(name) == WRITTEN else kind
        tracked = {n: self._path(n) for n, kind in self._kinds.items() if kind != WRITTEN}
        self.modules = {path for path in tracked.values() if path.suffix == ".py"}
        """Those that were imported by a name that is worked out as the code runs."""
        self._stamps = {name: _stamp(path) for name, path in tracked.items()}
        now = {name: _content(path) for name, path in sorted(tracked.items())}
        edits = {name: content for name, content in now.items() if content != self._first[name]}
        self.edits = _pinned.get(file, digest(edits))
        """A digest of the files that are not as they were first seen."""

    def watch(self, sources: Mapping[Path, bytes], on_edit: Callable[[Path], NoReturn]) -> None:
        """Notes what these modules open. `on_edit` is called if that was edited since the start."""
        if self._log is None:
            return
        if not _watched:
            sys.addaudithook(_audit_hook)
        for path in sources:
            _watched.setdefault(str(path), {})[self._file] = self
        self.follow(sources, on_edit)

    def follow(self, sources: Mapping[Path, bytes], on_edit: Callable[[Path], NoReturn]) -> None:
        """As `watch`, for modules that run in another process. The caller says what they open."""
        self._sources, self._on_edit = {normalised(path) for path in sources}, on_edit
        for path, source in sources.items() if self._log else ():
            for named in _named_in(source, path.parent):
                if self._name(named) not in self._kinds and self._is_data(named):
                    self._note(named, NAMED)

    def opened(self, path: Path, *, writes: bool, may_write: bool) -> None:
        """Records that the user's code opened a file."""
        if self._log is None or not self._is_data(path):
            return
        name = self._name(path)
        kind, is_new = self._kinds.get(name), (_stamp(path) or (0, 0))[0] > self._since
        if writes:
            # A scratch file that is not there yet needs no entry: it is new when it is read.
            if kind != WRITTEN and (kind or (path.exists() and not is_new)):
                self._note(path, WRITTEN)
        elif kind in (None, NAMED):
            if not is_new and (kind or path.exists() or self._is_near(path)):
                self._note(path, READ)
        elif kind == READ and _stamp(path) != self._stamps[name]:
            is_data = self._is_near(path) and path.is_file() and not may_write
            if is_data:
                self._on_edit(path)

    def is_read(self, path: Path) -> bool:
        """Tells whether the code has been seen to read this file, and never to write it."""
        return self._kinds.get(self._name(path)) == READ

    def _is_data(self, path: Path) -> bool:
        is_own = path in self._sources or not {_STORE, "__pycache__"}.isdisjoint(path.parts)
        return not (is_own or is_library(path) or str(path).startswith(_NO_DATA))

    def _is_near(self, path: Path) -> bool:
        """Tells if it lies in the project. Elsewhere, a credential may be renewed at any time."""
        return any(path.is_relative_to(normalised(f)) for f in (self._file.parent, self._root) if f)

    def _note(self, path: Path, kind: str) -> None:
        assert self._log is not None
        name = self._name(path)
        if name not in self._first:
            self._first[name], self._stamps[name] = _content(path), _stamp(path)
        self._kinds[name] = kind
        # Appended, since several processes may run the file. A line that a kill cut is skipped.
        line = json.dumps([_VERSION, name, kind, self._first[name]])
        with suppress(PermissionError):  # A store that cannot be written caches no score either.
            self._log.parent.mkdir(mode=0o700, exist_ok=True)
            with open(self._log, "a", encoding="utf-8", opener=_private) as log:
                log.write(f"\n{line}\n")

    def _logged(self) -> Iterator[tuple[str, str, str]]:
        if self._log is None or not self._log.exists():
            return
        for line in self._log.read_bytes().splitlines():
            with suppress(ValueError):
                version, *fields = json.loads(line)
                if version > _VERSION:
                    mend = "Upgrade Pawl: pip install --upgrade pawl-loop"
                    raise StoreError("written by a later Pawl", file=self._log, mend=mend)
                name, kind, content = fields
                yield name, kind, content

    def _name(self, path: Path) -> str:
        """Names a file relative to the project if it is inside, since a project may be moved."""
        return os.path.relpath(path, self._file.parent) if self._is_near(path) else str(path)

    def _path(self, name: str) -> Path:
        return normalised(self._file.parent / name)


def pin(file: Path, edits: str) -> None:
    """Gives a worker, which has no store, the driver's `edits` for this file."""
    _pinned[file.absolute()] = edits


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    """Reports the files that are opened while a watched module is on the stack."""
    if event not in _EVENTS or getattr(_in_hook, "busy", False):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    frame: FrameType | None = sys._getframe().f_back
    if event != "open" and frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        return  # Python lists the folders that it imports from.
    listeners: dict[Path, DataFiles] = {}
    while frame is not None:
        listeners |= _watched.get(frame.f_code.co_filename, {})
        frame = frame.f_back
    if not listeners or "\0" in (name := os.fsdecode(arguments[0])):
        return
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
        if name == ":memory:":
            return
    with suppress(ValueError):
        name = importlib.util.source_from_cache(name) if name.endswith(".pyc") else name
    writes = event == "open" and bool(arguments[2] & _WRITES)
    _in_hook.busy = True
    try:
        for each in listeners.values():
            each.opened(normalised(Path(name)), writes=writes, may_write=event != "open")
    finally:
        _in_hook.busy = False


def _named_in(source: bytes, folder: Path) -> Iterator[Path]:
    """Yields the files that the source names in strings, even those that do not exist yet."""
    for node in nodes_of(source):
        name = node.value if isinstance(node, ast.Constant) else None
        if isinstance(name, str) and _FILE_NAME.fullmatch(name):
            yield normalised(folder / name)
            if _stamp(Path(name)):
                yield normalised(Path(name))


def _content(path: Path) -> str:
    """Returns a digest of a file's bytes or of a folder's names, and "" for anything else."""
    with suppress(OSError):
        if path.is_dir():
            return digest(sorted(ascii(p.name) for p in path.iterdir() if p.name != "__pycache__"))
        if path.is_file():
            is_large = path.stat().st_size > _LARGEST_HASHED
            return digest(_stamp(path)) if is_large else digest_bytes(path.read_bytes())
    return ""


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        return (status := path.stat()).st_mtime_ns, status.st_size
    except OSError:
        return None


def normalised(path: Path) -> Path:
    """Returns the absolute path with no `..`. Links are not followed."""
    return Path(os.path.normpath(path.absolute()))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


# Standard output and the import path belong to the whole process.
_RUNNING = threading.RLock()
