"""Keeps a rewritten prompt fillable: it has the placeholders that it had, and no others.

An application fills its prompts itself, so the old text is all that tells which syntax it uses.
"""

import re
from collections import Counter
from contextlib import suppress
from string import Formatter

from pawl.core.prompts import placeholders

_NAMED = re.compile(r"(?:\{\{\s*|\$?\{|\$|%\()([A-Za-z_][\w.]*)\s*(?:\}+|\)[sd])?")
_BLOCK = re.compile(r"\{%.*?%\}|\{\{\s*[#/^].*?\}\}")
_JINJA_OPENS = re.compile(r"\{[{%#]")
# What stands on the line before a placeholder to introduce it, or on the line after to close it.
_OPENS = re.compile(r""".*:|<[^/][^>]*>|#+ .*|```\w*|\"{3}|-{3,}""")
_CLOSES = re.compile(r"""</[^>]*>|```|\"{3}|-{3,}""")


def with_placeholders(old: str, new: str) -> str | None:
    """Returns `new` with exactly the placeholders of `old`, or None if no repair is safe.

    One that is misspelt gets its spelling back, one that is lost gets its lines back at the end,
    and a literal brace, `$` or `%` is escaped where the old text's syntax needs that.
    """
    wanted = _filled(old)
    if _fits(old, new, wanted):
        return new
    new = _respelt(new, wanted)
    if not _BLOCK.search(old):  # Inside a loop or a condition, a placeholder's place matters.
        new = _with_lost_lines(_without_repeats(new, old, wanted), old, wanted)
    new = _escaped(new, old, wanted)
    return new if _fits(old, new, wanted) else None


def _filled(text: str) -> Counter[str]:
    """Counts the placeholders. To `str.format`, `{{x}}` is none."""
    return _format_fields(text) or _unescaped(text)


def _unescaped(text: str) -> Counter[str]:
    return placeholders(re.sub(r"\$\$|%%", " ", text))


def _format_fields(text: str) -> Counter[str]:
    """Counts the fields that `str.format` would fill. There are none if it would raise."""
    with suppress(ValueError):
        fields = Counter(
            f"{{{name}{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}"
            for _, name, spec, conversion in Formatter().parse(text)
            if name is not None
        )
        # JSON and Jinja's tags parse too, and `${name}` alone is another syntax.
        are_fields = all(each in placeholders(each) and _syntax(each) == "{" for each in fields)
        if are_fields and any(text.count(each) > text.count(f"${each}") for each in fields):
            return fields
    return Counter()


def _syntax(placeholder: str) -> str:
    return "{{" if placeholder.startswith(("{{", "{%")) else placeholder[0]


def _pattern(placeholder: str) -> str:
    """Returns a regular expression for it, which does not find `$a` in `$ab`."""
    return re.escape(placeholder) + r"\b" * bool(re.fullmatch(r"\$\w+", placeholder))


def _fits(old: str, new: str, wanted: Counter[str]) -> bool:
    if _format_fields(old):
        return _format_fields(new) == wanted and _in_order(old) == _in_order(new)
    # Pawl's own syntax always counts. Any other is plain text in a prompt that does not use it.
    used = {"{{", *map(_syntax, wanted)}
    found = Counter({each: n for each, n in _unescaped(new).items() if _syntax(each) in used})
    return (
        found == wanted
        and _in_order(old) == _in_order(new, used)
        and len(_JINJA_OPENS.findall(new)) <= len(_JINJA_OPENS.findall(old))
        and _escaped(new, old, wanted) == new
    )


def _in_order(text: str, used: set[str] | None = None) -> list[str]:
    """Lists the tags of blocks and the placeholders without a name, whose order matters."""
    marks = re.findall(rf"{_BLOCK.pattern}|\{{(?:[!:][^{{}}\s]*)?\}}|%[sd]\b", text)
    filled = _filled(text)
    return [each for each in marks if each in filled and (used is None or _syntax(each) in used)]


def _respelt(new: str, wanted: Counter[str]) -> str:
    """Gives its old spelling to a name in braces, such as `{question}` for `{{ question }}`."""
    spelt = {named[1]: each for each in wanted if (named := _NAMED.fullmatch(each))}

    def respell(found: re.Match[str]) -> str:
        return found[0] if found[0] in wanted else spelt.get(found[1] or found[2], found[0])

    return re.sub(r"\{\{ *([\w.]+) *\}\}?|\$?\{ *([\w.]+) *\}", respell, new)


def _without_repeats(new: str, old: str, wanted: Counter[str]) -> str:
    """Leaves the bare name where a placeholder is only mentioned, so that it is not filled twice.

    Those on lines of the old text are kept first, and then the last.
    """
    lines, kept = new.split("\n"), {line.strip() for line in old.split("\n")}
    for each, count in wanted.items():
        if (named := _NAMED.fullmatch(each)) is None:
            continue
        places = [n for n, line in enumerate(lines) for _ in range(_unescaped(line)[each])]
        places.sort(key=lambda n: lines[n].strip() in kept)
        for place in places[:-count]:
            lines[place] = re.sub(_pattern(each), named[1], lines[place], count=1)
    return "\n".join(lines)


def _with_lost_lines(new: str, old: str, wanted: Counter[str]) -> str:
    """Appends the old lines whose placeholders are lost, with the labels and tags around them."""
    lost, lines = wanted - _unescaped(new), old.rstrip().split("\n")
    holds = [placeholders(line).keys() & wanted.keys() for line in lines]
    back = {n for n, own in enumerate(holds) if own & lost.keys()}
    if not back:
        return new
    for n, line in enumerate(lines):
        is_cue = n == len(lines) - 1 and line.endswith(":")  # Such as `Answer:`.
        opens = n + 1 in back and _OPENS.fullmatch(line.strip())
        closes = n and holds[n - 1] and n - 1 in back and _CLOSES.fullmatch(line.strip())
        if not holds[n] and (opens or closes or is_cue):
            back.add(n)
    start = new.rstrip()
    if len(lines) - 1 in back and not holds[-1]:
        start = start.removesuffix(lines[-1]).rstrip()
    return "\n".join([start, "", *(lines[n] for n in sorted(back))]).lstrip("\n")


def _escaped(new: str, old: str, wanted: Counter[str]) -> str:
    """Doubles each brace, `$` or `%` that the old text's syntax would take for a placeholder."""
    if not wanted:
        return new
    known = "|".join(map(_pattern, wanted))
    if _format_fields(old):
        return _with_doubled_braces(new, known)
    for sign in {*map(_syntax, wanted)} & {"$", "%"}:
        lone = re.compile(rf"({known}|\{sign}\{sign})|\{sign}")
        if all(found[1] for found in lone.finditer(old)):  # Or else its filler lets them be.
            new = lone.sub(lambda found: found[1] or 2 * found[0], new)
    return new


def _with_doubled_braces(text: str, known: str) -> str:
    """Doubles the braces that are no field. A `}}` is one brace only where it closes a `{{`."""
    opened: list[str] = []

    def double(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        if found[0].startswith("{"):
            opened.append(found[0])
            return "{{"
        left, closed = len(found[0]), 0
        while left > 0:
            left, closed = left - len(opened.pop() if opened else "{"), closed + 1
        return "}}" * closed

    return re.sub(rf"({known})|\{{\{{?|\}}+", double, text)
