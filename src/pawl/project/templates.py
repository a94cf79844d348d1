"""Takes in a user's prompt, and holds a template's placeholders to the columns of its tasks.

A prompt that is stored is never looked at again, so one with braces from before templates were
filled goes on being sent as it is.
"""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness, Specialist
from pawl.core.progress import Progress
from pawl.core.prompts import variables_of
from pawl.core.templates import LITERAL_BRACES, find_name, marks, names_in, single_braces
from pawl.harness.hcp.templates import is_template, line_in, pasteable, with_template
from pawl.project.config import Config, Data
from pawl.tasks.readers.files import read_text
from pawl.tasks.readers.variables import VariableError

_NO_TEMPLATE = {"template": (), "template_input": "input", "template_form": "text"}
# Where several columns were joined into the input, their names are not kept.
_USUALLY_JOINED = ("context", "passage", "question", "query", "instruction", "input")
_BLANK = Specialist.model_validate({"name": "", "sampling": {}})


def columns_named(file: Path | None) -> tuple[str, ...]:
    """Lists the columns that a prompt's placeholders name, the input's too."""
    template = _read_file(_BLANK, file).template if file else ()
    return tuple({name: None for each in template for name in names_in(each.content)})


@contextmanager
def blaming(file: Path | None) -> Iterator[None]:
    """Reports a column that cannot be a variable at the line of the prompt that names it."""
    try:
        yield
    except VariableError as error:
        if file is None or error.name not in columns_named(file):
            raise
        template = _read_file(_BLANK, file)
        raise _refusal(template, error.name, error.fault, error.mend or "", [file]) from None


def with_prompt(
    specialist: Specialist, file: Path, data: Data, progress: Progress, others: Sequence[str] = ()
) -> Specialist:
    """Returns the specialist with the prompt or the template in a file, in place of its own.

    `others` are the further columns of its tasks, as far as they are known.
    """
    made = _read_file(specialist, file, data)
    _refuse_single_braces(made, _BLANK, data, [file], others)
    check(made, data, [file])
    if made.template:
        progress.note(_describe(made, file))
    if unused := [name for name in data.columns if not find_name(name, variables_of(made))]:
        progress.note(f"{file.name} does not name {', '.join(unused)}, so the model sees none.")
    return made


def adopted(harness: Harness, before: Harness, config: Config, files: Sequence[Path]) -> Harness:
    """Makes a template of each prompt that has gained a placeholder, and checks all templates.

    `files` are those that the harness was read from.
    """
    for part in harness.specialists:
        data = config.data_of(part.name)
        old = before.named(part.name) if part.name in before.names else _BLANK
        if set(marks(part.prompt)) - set(marks(old.prompt)):
            file = _file_with(part.prompt, files)
            if part.template:
                cause = "this has a placeholder, and only the template beside it is filled"
                raise InputError(cause, file=file, mend="Move its text into the template.")
            part = _read(part, f"{part.prompt}\n", str(file), data)
        elif part.template != old.template and not _names_input(part):
            # An imported template cannot know what the input is called here.
            name, text = pasteable(part.model_copy(update={"prompt": ""}))
            own = _read(part, text, name, data)
            if own.template and _names_input(own):
                part = own.model_copy(update={"prompt": part.prompt})
        _refuse_single_braces(part, old, data, files)
        if part.template != old.template or part.template_input != old.template_input:
            check(part, data, files)
        harness = harness.with_specialist(part)
    return harness


def adopted_sides(
    before: Harness, after: Harness, config: Config, files: Sequence[Path]
) -> tuple[Harness, Harness]:
    """Returns both sides of a pull request as `commit` would take them. `files` are the head's.

    The base's prompt may have been merged with no `commit`, so it too becomes a template if it can.
    """
    with suppress(InputError):
        before = adopted(
            before, before.model_copy(update={"specialists": (_BLANK,)}), config, files
        )
    return before, adopted(after, before, config, files)


def warn_of_braces(harness: Harness, progress: Progress) -> None:
    """Warns of placeholders in a prompt that was stored before templates were filled."""
    if found := [mark for part in harness.specialists for mark in marks(part.prompt)]:
        progress.note(
            f"Warning: the prompt is no template, so {found[0][:80]} is sent with its braces. To "
            "have it filled, run `pawl init` with that prompt in a new folder."
        )


def check(specialist: Specialist, data: Data, files: Sequence[Path]) -> None:
    """Refuses a template that names the target, or a column that does not go with the tasks."""
    have = data.columns
    for name in variables_of(specialist) if data.variables is not True else ():
        if find_name(name, have):
            continue
        if find_name(name, [data.target]):
            raise _refusal(specialist, name, "is the target", "Remove it.", files)
        known = ", ".join([specialist.template_input, *have])
        mend = f"They have: {known}."
        if not data.environment:
            mend += (
                " If their file has it, run `pawl init` again in a new folder, with the first "
                f"prompt and --var {shlex.quote(name)}, and commit this template there."
            )
        fault = "is not a column that these tasks were read with"
        raise _refusal(specialist, name, fault, mend, files)


def _read_file(specialist: Specialist, file: Path, data: Data | None = None) -> Specialist:
    whole = _read(specialist, text := read_text(file), str(file), data)  # For an error's line.
    is_list = whole.template_form != "text"
    return whole if is_list else _read(specialist, text.strip(), str(file), data)


def _read(specialist: Specialist, text: str, file: str, data: Data | None = None) -> Specialist:
    plain = specialist.model_copy(update=_NO_TEMPLATE | {"prompt": ""})
    if not is_template(text, file):
        return plain.model_copy(update={"prompt": text})
    made = with_template(plain, text, file)
    if data is None or not data.input:
        return made
    # `{{input}}` is the user's message in any workspace, unless another column has that name.
    is_general = _names_input(made) and not find_name("input", data.columns)
    if is_general and not find_name(data.input, variables_of(made)):
        return made
    return with_template(plain.model_copy(update={"template_input": data.input}), text, file)


def _names_input(specialist: Specialist) -> bool:
    named = (name for each in specialist.template for name in names_in(each.content))
    return not specialist.template or bool(find_name(specialist.template_input, named))


def _describe(specialist: Specialist, file: Path) -> str:
    names = [specialist.template_input] * _names_input(specialist) + variables_of(specialist)
    roles = ", ".join(each.role for each in specialist.template)
    sent = f"the {roles} message" + "s" * (len(specialist.template) > 1)
    return f"{file.name} is a template for {sent}, filled from: {', '.join(names) or 'nothing'}."


def _refuse_single_braces(
    new: Specialist, old: Specialist, data: Data, files: Sequence[Path], others: Sequence[str] = ()
) -> None:
    """Refuses the placeholders of `str.format` that a prompt has gained, which nothing fills."""
    joined = _USUALLY_JOINED if data.target and not data.input else ()
    columns = [name for name in (data.input, *data.columns, *joined, *others) if name]
    had, has = (
        single_braces("\n".join([part.prompt, *(each.content for each in part.template)]))
        for part in (old, new)
    )
    for name in has:
        if name not in had and find_name(name, columns):
            file, line = _file_with(f"{{{name}}}", files), None
            with suppress(InputError):
                line = single_braces(read_text(file)).get(name)
            raise InputError(
                f"{{{name}}} names a column, and would be sent with its braces",
                file=file,
                line=line,
                mend=f"Write {{{{{name}}}}} to have it filled. {LITERAL_BRACES}",
            )


def _refusal(
    specialist: Specialist, name: str, fault: str, mend: str, files: Sequence[Path]
) -> InputError:
    content = next(each.content for each in specialist.template if name in names_in(each.content))
    file, line = _file_with(content, files), None
    with suppress(InputError):
        line = line_in(read_text(file), content, names_in(content)[name])
    if fault.startswith("is the target"):
        fault += ", and would show the model the answer"
    cause = f"the placeholder {{{{{name}}}}} {fault}"
    return InputError(cause, file=file, line=line, mend=f"{mend} {LITERAL_BRACES}".strip())


def _file_with(content: str, files: Sequence[Path]) -> Path:
    """Returns the first file that has a text's first placeholder, or else the last."""
    for file in files:
        with suppress(InputError):
            if next(iter(marks(content)), content) in read_text(file):
                return file
    return files[-1]
