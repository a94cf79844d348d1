"""Finds the personal data (PII) and secrets that have a fixed shape. `ner` finds names too.

Phone numbers are found by shape alone. A numbering plan would need each writer's country, and would
let a mistyped number through.

Nothing here finds a name, a birth date or what is told in prose, which is why users' words need
approval before they are shared.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address


@dataclass(frozen=True)
class PiiSpan:
    """One piece of PII, and where it is in a text."""

    kind: str
    """secret, email, iban, card, ssn, ip, phone or address. A recogniser adds name, date and id."""
    start: int
    end: int
    text: str

    @property
    def key(self) -> str:
        """The value without spacing or case, to tell whether two spans are the same."""
        return re.sub(r"[\W_]", "", self.text).casefold()


def find_pii(text: str) -> list[PiiSpan]:
    """Returns the PII in a text, in order. No span overlaps another."""
    found: list[PiiSpan] = []
    taken = bytearray(len(text))
    has_digit = _DIGIT.search(text) is not None
    for kind, pattern, holds in _ANY_TEXT + (_WITH_DIGITS if has_digit else ()):
        for match in pattern.finditer(text):
            start, end = match.span(match.lastindex or 0)
            if holds(text[start:end]) and not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                found.append(PiiSpan(kind, start, end, text[start:end]))
    return sorted(found, key=lambda each: each.start)


def mask(text: str) -> str:
    """Replaces each piece of PII by its kind, as in `[email]`."""
    parts, at = [], 0
    for found in find_pii(text):
        parts += [text[at : found.start], f"[{found.kind}]"]
        at = found.end
    return "".join([*parts, text[at:]])


def is_card(text: str) -> bool:
    """Returns whether the digits pass the Luhn check, as a payment card's do."""
    from stdnum import luhn

    return luhn.is_valid("".join(_DIGIT.findall(text)))


def _is_iban(text: str) -> bool:
    """Checks only the check digits, so that an IBAN of any country or length is found."""
    from stdnum.iso7064 import mod_97_10

    bare = text.replace(" ", "")
    return mod_97_10.is_valid(bare[4:] + bare[:4])


def _is_public(text: str) -> bool:
    try:
        return ip_address(text).is_global
    except ValueError:
        return False


def _is_phone(text: str) -> bool:
    return 8 <= len(_DIGIT.findall(text)) <= 15


def _looks_like_secret(text: str) -> bool:
    """Tells `password: hunter22` from `my password is broken` and `token = read_token()`."""
    return bool(re.search(r"[0-9!@#%^&*]", text)) and not re.match(r"[$<\[{*]|[\w.]+[(\[]", text)


_DIGIT = re.compile("[0-9]")
_Shape = tuple[str, re.Pattern[str], Callable[[str], bool]]


def _shape(kind: str, pattern: str, holds: Callable[[str], bool] = bool) -> _Shape:
    return kind, re.compile(pattern, re.VERBOSE | re.ASCII), holds


# Each pattern is bounded, or starts only at the edge of a run, so the search takes linear time.
# Where a pattern has a group, the find is that group. The earlier shape wins an overlap.
_ANY_TEXT = (
    _shape(
        "secret",
        r"""-----BEGIN[A-Z ]{0,20}PRIVATE[ ]KEY[A-Z ]{0,6}-----
            (?:[^-]|-(?!----))*+ (?:-----END[A-Z ]{1,40}-----)?""",
    ),
    _shape(
        "secret",
        r"""(?<![\w-]) (?:
            sk-(?=[\w-]{0,80}[0-9A-Z])[\w-]{20,} | [sr]k_(?:live|test)_\w{16,}
          | (?:AKIA|ASIA)[A-Z0-9]{16}\b | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
          | hf_[A-Za-z0-9]{30,} | xox[abprs]-[\w-]{10,} | AIza[\w-]{35}
          | eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,})""",
    ),
    _shape("secret", r"://[^\s:/@]{0,64}:([^\s/@]{3,128})@"),
    _shape("secret", r"\bBearer[ ]([\w.~+/-]{16,}=*)", _looks_like_secret),
    _shape(
        "secret",
        r"""(?i)(?:pass(?:word|wd|phrase|code)|secret|token|(?:api|access|secret)[ _-]?key)
            (?:["']?[ ]{0,3}[:=][ ]{0,3}|[ ]is[ ]) ["']? ([^\s"',;]{5,200}[^\s"',;.?!])""",
        _looks_like_secret,
    ),
    (
        "email",
        re.compile(r"(?<![\w.+%-])[\w.+%-]{1,64}@(?:[\w-]{1,63}\.){1,6}[A-Za-z]{2,24}"),
        bool,
    ),
)
_WITH_DIGITS = (
    _shape("iban", r"\b[A-Z]{2}\d\d(?:[ ]?[A-Z0-9]{4}){2,7}(?:[ ]?\d{1,3})?\b", _is_iban),
    _shape(
        "card",
        r"""(?<![\w.-]) [2-6]\d{3}
            (?: \d{10,15} | (?:[ -]\d{4}){3} | [ -]\d{6}[ -]\d{4,5}) (?!\w|[.-]\d)""",
        is_card,
    ),
    _shape("ssn", r"(?<![\w-])(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}(?![\w-])"),
    _shape("ip", r"(?<![\w.])(?<![Vv]ersion[ ])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", _is_public),
    _shape("ip", r"(?i)(?<![\w:])[23][0-9a-f]{3}(?::[0-9a-f]{0,4}){2,7}(?![\w:])", _is_public),
    _shape(
        "phone",
        r"""(?<![\w.+-]) (?:
            \+\d{1,3} (?:[ .-]?\(\d{1,4}\))? (?:[ -]?\d){6,12}
          | (?:1[ .-])? (?:\(\d{3}\)[ ]?|\d{3}[.-]) \d{3}[.-]\d{4}
          | 0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4} | 0\d(?:[ .]\d\d){4}
        ) (?!\w|[.-]\d)""",
        _is_phone,
    ),
    _shape(
        "phone",
        r"""(?i)\b(?:phone|mobile|cell|tel|fax|whatsapp|call[ ]me|text[ ]me)
            (?:[ ](?:number|no|is|at|on)){0,3} [.:]?[ ]?
            (?!\d{4}-\d\d-\d\d) (\d(?:[ -]?\d){7,13})\b""",
        _is_phone,
    ),
    _shape(
        "address",
        r"""\b\d{1,5}[ ](?:[A-Z][a-z]{1,20}[ ]){1,3}
            (?:Street|St|Avenue|Ave|Road|Rd|Lane|Ln|Boulevard|Blvd|Drive|Terrace)\b""",
    ),
)
