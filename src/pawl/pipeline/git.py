"""Reads a workspace's files as a git commit holds them. The repository is never written to."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from pawl.core.errors import InputError

_FETCH = (
    "A CI checkout is often shallow, and holds one branch. Fetch the other with\n"
    "  git fetch --depth=1 {remote} +{branch}:refs/remotes/{remote}/{branch}\n"
    "or give actions/checkout `fetch-depth: 0`."
)


class Revision:
    """One commit of the repository that a workspace is in."""

    def __init__(self, workspace: Path, name: str, scratch: Path) -> None:
        """Files are copied under `scratch`, laid out as in the repository."""
        self.name = name
        self._top = workspace.resolve()
        self._copy, self._index = scratch.resolve() / "tree", scratch.resolve() / "index"
        found = self._run("rev-parse", "--show-toplevel")
        if found.returncode:
            raise InputError(
                f"git finds no repository here: {_said(found)}",
                file=workspace,
                mend="Run this in a checkout, and name the workspace with -C DIR.",
            )
        self._top = Path(os.fsdecode(found.stdout.rstrip(b"\r\n"))).resolve()
        self._workspace = workspace.resolve()
        self.root = self._copy / self._workspace.relative_to(self._top)
        """The workspace's place in the copy."""
        self.commit = self._resolve()
        self.root.mkdir(parents=True)
        self._git("read-tree", self.commit, copying=True)
        self._taken: set[Path] = set()

    def take(self, name: str) -> Path:
        """Copies a file or folder, named from the workspace, if the commit has it."""
        path = Path(os.path.normpath(self.root / name))
        if not path.is_relative_to(self._copy):
            raise InputError(
                f"{name} is not a path inside the repository, so {self.name} cannot give it",
                mend="Move it into the repository, and name it from the workspace's folder.",
            )
        self._take(path)
        if not path.exists():  # A folder on the way to it may be a link.
            for folder in path.relative_to(self._copy).parents[:-1]:
                if self._listed(self._copy / folder) == os.fsencode(folder.as_posix()) + b"\0":
                    self._take(self._copy / folder)
        return path

    def take_all(self, leaving: Sequence[str]) -> None:
        """Copies the whole commit, and links to what git ignores here, such as `.env`.

        `leaving` are names in the workspace that get no link.
        """
        self._take(self._copy)
        listed = self._git("ls-files", "-zoi", "--exclude-standard", "--directory")
        for file in self._files(listed):
            is_left = any(file.is_relative_to(self._workspace / name) for name in leaving)
            link = self.copy_of(file)
            if not (is_left or file.name == "__pycache__" or os.path.lexists(link)):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)

    def copy_of(self, file: Path) -> Path:
        """Returns the place in the copy of a file of the working tree. Any other stays."""
        if file.is_relative_to(self._copy) or not file.is_relative_to(self._top):
            return file
        return self._copy / self.in_repository(file)

    def in_repository(self, file: Path) -> Path:
        return file.relative_to(self._top)

    def changed(self) -> list[Path]:
        """Lists the tracked files that the working tree has edited, added or deleted."""
        return self._files(
            self._git("diff", "--name-only", "-z", "--no-renames", self.commit, "--")
        )

    def require_versioned(self, copied: Sequence[Path], working: Sequence[Path]) -> None:
        """Refuses files that each side read from anywhere but its own commit or working tree.

        Both sides would see the same file. And it could be a secret, which the comment would show.
        """
        mend = "Put it in the repository, and name it by a relative path."
        for top, files in ((self._copy, copied), (self._top, working)):
            for file in files:
                real = file.resolve()
                if not real.is_relative_to(top) or ".git" in real.relative_to(top).parts:
                    raise InputError("this file is outside the repository", file=file, mend=mend)
        names = [str(file.resolve()) for file in working]
        if names and (ignored := self._git("ls-files", "-zoi", "--exclude-standard", "--", *names)):
            file = self._files(ignored)[0]
            raise InputError("git ignores this file", file=file, mend="Add it to git.")

    def edited_texts(self, most_bytes: int) -> Iterator[tuple[Path, str]]:
        """Yields each small file that the working tree has edited, with its text in the commit."""
        asked = ("diff", "--raw", "-z", "--no-abbrev", "--no-renames", "--diff-filter=M")
        fields = self._git(*asked, self.commit, "--").split(b"\0")
        blobs = [about.split()[2] for about in fields[:-1:2]]
        sizes = self._git("cat-file", "--batch-check", given=b"".join(b + b"\n" for b in blobs))
        for name, blob, about in zip(fields[1::2], blobs, sizes.splitlines(), strict=True):
            if about.split()[1] == b"blob" and int(about.split()[2]) <= most_bytes:
                text = self._git("cat-file", "blob", blob.decode()).decode("utf-8-sig", "replace")
                yield self._top / os.fsdecode(name), text.replace("\r\n", "\n")

    def path_from(self, folder: str, file: Path) -> str:
        """Names a file of the working tree as seen from one of the workspace's folders."""
        return Path(os.path.relpath(file, self._workspace / folder)).as_posix()

    def spell(self, file: str) -> str:
        """Names a copied file as git does, since the copy is gone before a person reads of it."""
        if not Path(file).is_relative_to(self._copy):
            return file
        return f"{self.name}:{Path(file).relative_to(self._copy).as_posix()}"

    def differs(self, name: str) -> bool:
        """Tells whether a tracked file or folder in the working tree differs from the commit's."""
        path = str(self._workspace / name)
        return self._run("diff", "--quiet", self.commit, "--", path).returncode == 1

    def tracks(self, name: str) -> bool:
        """Tells whether the working tree's branch holds anything at this path."""
        return bool(self._git("ls-files", "--", str(self._workspace / name)))

    def ignores(self, name: str) -> bool:
        path = str(self._workspace / name)
        return bool(self._git("ls-files", "-oi", "--exclude-standard", "--", path))

    def is_ahead(self) -> bool:
        """Tells whether the commit has history that HEAD lacks. A shallow clone cannot tell."""
        whole = self._git("rev-parse", "--is-shallow-repository").strip() == b"false"
        return (
            whole and self._run("merge-base", "--is-ancestor", self.commit, "HEAD").returncode == 1
        )

    def _files(self, listed: bytes) -> list[Path]:
        return [self._top / os.fsdecode(name) for name in listed.split(b"\0") if name]

    def _listed(self, path: Path) -> bytes:
        return self._git("ls-files", "-z", "--", str(path.relative_to(self._copy)), copying=True)

    def _take(self, path: Path) -> None:
        if path in self._taken:
            return
        self._taken.add(path)
        names = self._listed(path)
        # Not `git archive`, which leaves out what is marked export-ignore.
        self._git("checkout-index", "--force", "-z", "--stdin", copying=True, given=names)
        for file in (self._copy / os.fsdecode(name) for name in names.split(b"\0") if name):
            if file.is_symlink():
                target = Path(os.path.normpath(file.parent / file.readlink()))
                if target.is_relative_to(self._copy):
                    self._take(target)

    def _resolve(self) -> str:
        asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{self.name}^{{commit}}")
        if self.name and not (found := self._run(*asked)).returncode:
            return found.stdout.decode().strip()
        remote, _, branch = self.name.partition("/")
        if remote not in os.fsdecode(self._git("remote")).split():
            remote, branch = "origin", self.name or "main"
        fetch = _FETCH.format(remote=remote, branch=branch)
        raise InputError(
            f"this clone has no commit {self.name!r}",
            file=self._top,
            mend=f"{fetch} Then use --against git:{remote}/{branch}.",
        )

    def _git(self, *arguments: str, copying: bool = False, given: bytes = b"") -> bytes:
        done = self._run(*arguments, copying=copying, given=given)
        if done.returncode:
            mend = "Repair the clone, or fetch it again."
            raise InputError(f"git {arguments[0]} failed: {_said(done)}", file=self._top, mend=mend)
        return done.stdout

    def _run(
        self, *arguments: str, copying: bool = False, given: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        command = ["git", "--literal-pathspecs", "--no-optional-locks"]
        env = dict(os.environ)
        if copying:
            off = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")
            command += [
                f"--work-tree={self._copy}",
                *(w for o in off for w in ("-c", f"{o}=false")),
            ]
            env["GIT_INDEX_FILE"] = str(self._index)
        try:
            return subprocess.run(
                [*command, *arguments], cwd=self._top, env=env, input=given, capture_output=True
            )
        except FileNotFoundError as error:
            raise InputError("--against git:... needs git", mend="Install it.") from error


def _said(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip()
