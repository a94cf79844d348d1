"""The `number` and `math` checkers, which find each text's final result and compare the two.

Plain numbers (integers, decimals, fractions, mixed numbers and percentages) are compared here.
Anything else goes to `symbolic`.

A text's final result is the first of these that it has: the last box or `#### 18`; what follows the
last "The answer is"; the whole text if it has no words, or a number alone in its first paragraph;
the last number or formula. Numbers in words are not read.
"""

import re
import unicodedata
from decimal import MAX_EMAX, MAX_PREC, Context, Decimal
from typing import NamedTuple

from pawl.core.errors import OutageError
from pawl.core.messages import Message
from pawl.tasks.checkers import symbolic

# A dash after a word or a digit is a hyphen or a subtraction; digits after a letter or `^` are
# part of a name or a unit.
_NUMBER = r"""
    (?P<minus>(?<![A-Za-z\d)])-)? [$€£¥]?
    (?<![A-Za-z\d^]) (?<!\^\{)
    (?:(?P<whole>\d{1,3}) (?:[ ]|[ ]and[ ]) (?=\d{1,3}/[1-9]\d{0,2}(?![\d/])))?
    (?P<digits>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d+)(?:\.\d+)? | (?<!\.)\.\d+)
    (?P<exponent>[eE][-+]?\d{1,3}(?!\d))?
    (?:/(?P<divisor>[1-9]\d*))?
    (?P<scale>[ ]?%|[ ](?:percent|thousand|[mb]illion)\b)?
"""
NUMBER = re.compile(_NUMBER, re.VERBOSE)
_ALONE = re.compile(rf"\+? {_NUMBER}", re.VERBOSE)
# `#### 1. Add them` is a heading.
MARKED = re.compile(rf"\#{{4}} [ \t]* (?>{_NUMBER}) (?![.)][ ]+\w)", re.VERBOSE)
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX)
_SCALES = {"": 0, "%": -2, "percent": -2, "thousand": 3, "million": 6, "billion": 9}
_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f])[ ]?(?=\d{3}(?!\d))")
_VULGAR_FRACTION = re.compile(r"(\d)? ?([¼-¾⅐-⅞])")


def number(reference: Message, answer: Message) -> float:
    """Scores by the final numbers, however they are written."""
    if not (expected := final_result(reference.content, numeric=True)):
        raise OutageError(f"the reference {reference.content[:60]!r} holds no number")
    return _score(expected, answer.content)


def math(reference: Message, answer: Message) -> float:
    """Scores by the final results, which may also be expressions, equations, sets or intervals."""
    expected = final_result(reference.content, numeric=False)
    if not expected or len(expected) > LONGEST_RESULT:
        raise OutageError(f"the reference {reference.content[:60]!r} holds no final result")
    return _score(expected, answer.content)


def _score(expected: str, answer: str) -> float:
    wanted = read_number(expected)
    given = final_result(answer, numeric=wanted is not None)
    rounded = "/" in expected + given and re.search(r"\.\d{6}", expected + given)
    if wanted and (found := read_number(given)) and not rounded:
        return float(wanted.equals(found))
    if not given or len(given) > LONGEST_RESULT:
        return 0.0
    return float(given == expected or symbolic.equal(_as_latex(expected), _as_latex(given)))


def final_result(text: str, *, numeric: bool) -> str:
    """Returns the part of a text that gives its result, or "" if none does.

    With `numeric` a number is expected, so `x = 5 cm` gives `5`, and text with no digit gives none.
    """
    text = in_plain_digits(text).strip()
    marked = _last(MARKED, text)
    if result := boxed(text[marked.end() :] if marked else text):
        return _tidy(result, numeric)
    if marked:
        return marked[0].lstrip("# \t")
    if result := stated(text, numeric=numeric) or _alone(text, numeric):
        return result
    first, last = text.partition("\n\n")[0], text.rpartition("\n")[2]
    if read_number(first.strip("* ")) and not _alone(last, numeric):
        return first.strip("* ")  # The answer, and then its explanation.
    if not numeric and (result := _alone(text.rpartition(" is ")[2], numeric)):
        return result
    figure = _last(NUMBER, text)
    for found in (_last(_SPAN, text), _last(_BARE, text)):
        if found and not (numeric and figure and figure.start() >= found.end()):
            inside = found[found.lastindex or 0]
            if result := _alone(inside, numeric):
                return result
    if not numeric and len(text.split()) <= 3:
        return _tidy(text, numeric)
    return figure[0] if figure else ""


class Number(NamedTuple):
    """A number as it was written, with its scale apart from its digits."""

    value: Decimal
    scale: int
    """The power of ten that a `%` or a word such as `million` stands for."""

    def equals(self, other: "Number") -> bool:
        """Compares two numbers. `25%` equals both `25` and `0.25`: either may be asked for."""
        if self.scale == other.scale:
            return self.value == other.value
        as_unit = self.value == other.value and 0 in (self.scale, other.scale)
        return as_unit or self.value.scaleb(self.scale, _EXACT) == other.value.scaleb(
            other.scale, _EXACT
        )


def in_plain_digits(text: str) -> str:
    """Respells typeset numbers, such as `7{,}250` and `2½`, as `NUMBER` reads them."""

    def fraction(found: re.Match[str]) -> str:
        return f"{found[1] or ''} {unicodedata.normalize('NFKC', found[2])}"

    text = _VULGAR_FRACTION.sub(fraction, _THOUSANDS.sub(",", text))
    return re.sub(r"−|–(?=\d)", "-", text).replace("\u2044", "/").replace("\\%", "%")


def read_number(text: str) -> Number | None:
    """Returns the number that is the whole of the text, if it is one."""
    if not (found := _ALONE.fullmatch(in_plain_digits(text).strip())):
        return None
    parts = found.groupdict("")
    value = Decimal(parts["digits"].replace(",", "") + parts["exponent"])
    try:
        if parts["divisor"]:
            divisor = Decimal(parts["divisor"])
            value = (Decimal(parts["whole"] or 0) * divisor + value) / divisor
    except ArithmeticError:
        return None
    return Number(value.copy_negate() if parts["minus"] else value, _SCALES[parts["scale"].strip()])


def is_marked(text: str) -> bool:
    """Returns whether the text's last line is like `#### 18`."""
    return MARKED.search(text.strip().rpartition("\n")[2]) is not None


LONGEST_RESULT = 1000
"""Characters in a final result for the checker `math`. A longer one scores 0."""

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|[ ]([^\s${}]+))")
_BRACE = re.compile(r"\\.|[{}]")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[()\[\]]|\\quad|\\text\{|\}|and|or)*")
_STATED = re.compile(
    r"(?:answer is|final answer|(?<![^\n])[*# ]{0,6}answer(?=\**:)|<answer>)(?:[*:\s]|is\b)*"
    r"(?P<result>[^\n]{1,300}?)(?:\.\s|\.?\**\s*(?:</answer>|\n|\Z))",
    re.IGNORECASE,
)
_REMARK = re.compile(r" \([^()]*[A-Za-z]{3}[^()]*\)$")
# As in Markdown, `$` next to a space on its inner side is money and not mathematics.
_SPAN = re.compile(
    r"\$\$([^$]{1,1000})\$\$|\\\[(.{1,1000}?)\\\]|\\\((.{1,1000}?)\\\)"
    r"|(?<!\\)\$(?!\s)((?:\\\$|[^$\n]){1,1000}?)(?<![\s\\])\$(?!\d)",
    re.DOTALL,
)
_TEXT = re.compile(r"\\(?:text(?:bf|rm|it)?|math(?:bf|rm)|mbox)\s*\{([^{}]*)\}")
_FUNCTIONS = r"sqrt|pi|sin|cos|tan|log|ln|exp"
_NOT_WORDS = re.compile(
    rf"{_TEXT.pattern}|\\(?:begin|end)\{{\w+\}}|\\[A-Za-z]+|(?<![A-Za-z])(?:{_FUNCTIONS})\b"
)
_WORD = re.compile(
    r"[A-Za-z]{3}|\b(?:is|it|or|so|to|of|in|no)\b|[^\W\dA-Za-zα-ω_²³]", re.IGNORECASE
)
_OPERATOR = re.compile(r"[-+*/^×÷√π]|\\[A-Za-z]|sqrt|pi")
_UNIT = re.compile(
    rf"(?<=[\d%])(?: +(?!(?:{_FUNCTIONS}|or|and|percent|thousand|[mb]illion)\b)"
    r"[A-Za-z/]{2,}(?:\^\{?\d\}?)?)+$"
)
# A power, a root or a fraction in prose, with no marks round it.
_BARE = re.compile(
    r"(?<![\w.])-?(?:[\d.]{1,30} ?(?:[×x*]|\\times|\\cdot) ?)?[\d.]{1,30}\^\{?-?\d+\}?"
    r"|(?<![\w.])-?\d{0,30} ?(?:\\[dt]?frac|\\?sqrt|√|\\pi|π)[^\s,]*(?<!\.)"
)


def boxed(text: str) -> str:
    """Returns what the last box holds. Boxes that stand side by side give one list."""
    results, end = list[str](), 0
    while box := _BOX.search(text, end):
        if not _BETWEEN_BOXES.fullmatch(text, end, box.start()):
            results = []
        end = box.end() if box[1] else _closing_brace(text, box.end())
        if end < 0:
            return ""
        results.append(box[1] or text[box.end() : end - 1].strip())
    return ", ".join(dict.fromkeys(results))


def stated(text: str, *, numeric: bool) -> str:
    """Returns the result that follows the last `The answer is`, if nothing else does."""
    found = _last(_STATED, text)
    return _alone(_REMARK.sub("", found["result"]), numeric) if found else ""


def is_expression(text: str) -> bool:
    """Returns whether the text is mathematics alone, with no words."""
    return bool(text) and not _WORD.search(_NOT_WORDS.sub(" ", text))


def _alone(text: str, numeric: bool) -> str:
    """Returns the text's result if the text is nothing more than a number or an expression."""
    if len(text) > LONGEST_RESULT:
        return ""
    result = _tidy(text, numeric)
    if read_number(result):
        return result
    if "$" in result or not is_expression(result):
        return ""
    if not numeric:
        return result
    is_arithmetic = _OPERATOR.search(result) and re.search(r"\d|pi|π", result)
    return (
        result
        if is_arithmetic and not re.search(r"[A-Za-z\n:]|[-+*/]$", _NOT_WORDS.sub("", result))
        else ""
    )


def _tidy(result: str, numeric: bool) -> str:
    """Takes off delimiters, and the styling, name and unit of a number."""
    result = result.strip().removesuffix(".")
    if len(result) > LONGEST_RESULT:
        return result
    result = result.strip("*` ")
    if span := _SPAN.fullmatch(result):
        result = span[span.lastindex or 0].strip().removesuffix(".")
    if numeric and not re.search(r",.*=|[<>!]=|\bor\b", result):
        result = result.rpartition("=")[2].strip()
    plain = _TEXT.sub(r" \1 ", result).replace("\\$", "$")
    plain = " ".join(re.sub(r"\\[ ,;!]|~|°|\^\{?\\circ\}?", " ", plain).split())
    plain = _UNIT.sub("", plain)
    return plain if read_number(plain) else result


def _as_latex(result: str) -> str:
    """Respells numbers exactly, and a calculator's notation as LaTeX."""
    if found := read_number(result):
        digits = f"{found.value:f}"
        if "/" in result:
            return re.sub(r"(\d+)/(\d+)", r"\\frac{\1}{\2}", result.replace("and", ""))
        return digits + {0: "", -2: "\\%"}.get(found.scale, f"\\times 10^{{{found.scale}}}")
    for plain, latex in (("**", "^"), ("×", "\\times "), ("÷", "/"), ("²", "^2"), ("³", "^3")):
        result = result.replace(plain, latex)
    result = result.replace("π", "\\pi ").replace("∞", "\\infty ").replace("%", "\\%")
    result = re.sub(r"(?:\\?sqrt|√) ?(?:\(([^()]*)\)|([\d.]+))", r"\\sqrt{\1\2}", result)
    result = re.sub(r"\^(-\d+)", r"^{\1}", result)
    return re.sub(rf"(?<![\\A-Za-z])({_FUNCTIONS})\b", r"\\\1 ", result)


def _closing_brace(text: str, start: int) -> int:
    """Returns the position after the brace that closes an open one, or -1."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.end()
    return -1


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(reversed(list(pattern.finditer(text))), None)
