"""Errors that are shown to a person as a message, never as a traceback."""

from os import PathLike


class PawlError(Exception):
    """What Pawl raises for bad input, a busy workspace or a damaged store.

    `cause` says what is wrong, and `mend` how to fix it. `file` and `line` say where, if known.
    """

    def __init__(
        self,
        cause: str,
        *,
        file: str | PathLike[str] | None = None,
        line: int | None = None,
        mend: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = None if file is None else str(file)
        self.line = line
        self.mend = mend

    def __str__(self) -> str:
        place = ""
        if self.file is not None:
            place = f"{self.file}: " if self.line is None else f"{self.file}, line {self.line}: "
        return f"{place}{self.cause}" + (f"\n{self.mend}" if self.mend else "")


class InputError(PawlError):
    """The user's arguments or files cannot be used as they are."""


class ParameterError(InputError):
    """One parameter of a request cannot be honoured."""

    def __init__(
        self, parameter: str, cause: str, *, mend: str | None = None, code: str = "invalid_value"
    ) -> None:
        super().__init__(cause, mend=mend)
        self.parameter, self.code = parameter, code


class ReplyError(InputError):
    """One reply cannot be written. Once its ticket is cancelled, the executor's others go on."""

    def __init__(self, ticket: int, cause: str, *, mend: str | None = None) -> None:
        super().__init__(cause, mend=mend)
        self.ticket = ticket


class StoreError(PawlError):
    """The store cannot be read or written: it is damaged, too new, or the disk is full."""


class BusyError(PawlError):
    """Another process is writing to the workspace."""


class TrainingError(PawlError):
    """Training gave no usable adapter."""


class OutageError(PawlError):
    """An executor or a checker gave no result. This is never a score, and is never cached."""

    is_refusal = False
    """Whether the request itself was turned down, so that sending it again cannot help."""


class RefusedError(OutageError):
    """An endpoint will not take this request, however often it is sent."""

    is_refusal = True
