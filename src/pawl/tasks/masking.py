"""Replaces the secrets and PII in messages, in their text and in their calls' arguments alike.

Text that may be trained on gets realistic substitutes. Each is drawn from a keyed hash of the
value, so one value has one substitute throughout a store, and nobody without the store's secret can
test a guess at what it replaced.
"""

# ruff: noqa: SIM905
import hmac
import random
import re
import string
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv6Address
from itertools import islice
from typing import Any

from pawl.core.messages import Call, Message, Request, assistant, valid_text
from pawl.tasks import pii
from pawl.tasks.pii import PiiSpan, is_card

PHONE_DIGITS = 7
"""A phone number is known by its last digits, which stay the same however it is dialled."""
ADDRESS_WORDS = frozenset(
    """street st avenue ave road rd lane ln boulevard blvd drive dr terrace way
    court ct place pl square close crescent highway apt apartment suite unit
    flat floor box po""".split()
)
"""These tell nothing of a person, and keep a substitute looking like an address."""
MONTHS = tuple(
    """January February March April May June July August September October
    November December""".split()
)

_STARTS = """Ash Bar Bel Bram Brad Cal Car Clay Col Dal Dar Den El Ever Fair Far Gar
    Glen Hal Har Hol Ken Kin Lang Lin Mar Mel Mor Nor Oak Pem Rad Red Row Sel
    Stan Thorn Wal Wes Win""".split()
_ENDS = """bury by combe cott dale den field ford ham ing land ley low man mont more
    rick ridge son ston ton well wick win worth""".split()
_ALPHABETS = (string.digits, string.ascii_uppercase, "!@#%^&*")
_SECRET_FRAME = re.compile(
    r"(-----[A-Z ]+-----|^(?:sk-|[sr]k_(?:live|test)_|A[KS]IA|gh[pousr]_|github_pat_|glpat-|hf_"
    r"|xox[abprs]-|AIza)|(?:^|\.)eyJ)"
)


def substitute(found: PiiSpan, secret: bytes) -> str:
    """Returns another value of the same kind, written in the same way."""
    text, chance = found.text, _keyed_random(secret, found.key)
    match found.kind:
        case "email":
            return f"{_name(chance)}.{_name(chance)}{chance.randrange(100)}@example.net".lower()
        case "phone":
            places = [digit.start() for digit in re.finditer(r"\d", text)][-PHONE_DIGITS:]
            chance = _keyed_random(secret, "".join(text[place] for place in places))
            return text[: places[0]] + _scrambled(text[places[0] :], chance)
        case "card":
            start = text[0] + _scrambled(text[1:-1], chance)
            return next(start + digit for digit in string.digits if is_card(start + digit))
        case "iban":
            from stdnum.iso7064 import mod_97_10

            account = _scrambled(text[4:], chance)
            check = mod_97_10.calc_check_digits(account.replace(" ", "") + text[:2])
            return f"{text[:2]}{check}{account}"
        case "ssn":
            return "{}-{}-{}".format(*map(chance.randrange, (100, 10, 1000), (666, 100, 10_000)))
        case "ip" if ":" in text:
            return str(IPv6Address(0x2A0F << 112 | chance.getrandbits(112)))
        case "ip":
            return ".".join(str(chance.randrange(11, 100)) for _ in range(4))
        case "date":
            return re.sub(
                r"\d+(?:st|nd|rd|th)?|[A-Za-z]+", lambda m: _date_part(m[0], chance), text
            )
        case "name" | "address":
            # A word at a time, so that a surname alone matches the same one in a whole name.
            return re.sub(r"[^\W_]+", lambda word: _word(word[0], secret), text)
        case "secret":
            parts = enumerate(_SECRET_FRAME.split(text))
            return "".join(part if n % 2 else _scrambled(part, chance) for n, part in parts)
    return _scrambled(text, chance)


def _keyed_random(secret: bytes, value: str) -> random.Random:
    return random.Random(hmac.digest(secret, value.encode(), "sha256"))


def _name(chance: random.Random) -> str:
    return chance.choice(_STARTS) + chance.choice(_ENDS)


def _word(word: str, secret: bytes) -> str:
    if word.casefold() in ADDRESS_WORDS:
        return word
    chance = _keyed_random(secret, word.casefold())
    if len(word) < 3 or not word.isalpha():
        return _scrambled(word, chance)
    name = _name(chance)
    return name.lower() if word.islower() else name.upper() if word.isupper() else name


def _scrambled(text: str, chance: random.Random) -> str:
    """Replaces each digit, letter and password sign by another of its sort. Separators stay."""
    signs: list[str] = []
    for sign in text:
        alphabet = next((each for each in _ALPHABETS if sign in each), "")
        if not (alphabet or sign.isalnum()):
            signs.append(sign)
            continue
        # One draw a sign, whatever its sort, so that neither spacing nor capitals move the rest.
        lot, alphabet = chance.random(), alphabet or string.ascii_lowercase
        if alphabet == string.digits and not signs and sign != "0":
            alphabet = alphabet[1:]  # A number stays as long as it was.
        signs.append(alphabet[int(lot * len(alphabet))])
    return "".join(signs)


def _date_part(part: str, chance: random.Random) -> str:
    """Replaces part of a date. Numbers stay under 13, so the date exists in either order."""
    if part.isdigit():
        if len(part) == 4:
            return str(chance.randrange(1950, 2005))
        return str(chance.randrange(1, 13)).zfill(len(part))
    if part[0].isdigit():
        return f"{chance.randrange(4, 13)}th"
    if any(month.casefold().startswith(part.casefold()) for month in MONTHS) and len(part) > 2:
        month = chance.choice(MONTHS)
        return month if part.title() in MONTHS else month[:3]
    return part


Finder = Callable[[str], list[PiiSpan]]

_MARK = re.compile(r"\[(?:secret|email|iban|card|ssn|ip|phone|address)\]")
_SECRET_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase|code)|secret|(?:api|access)[_-]?key)$")
# What the patterns find only beside a word such as "phone" or "password".
_CUED = {
    "phone": re.compile(r"\d(?:[ -]?\d){7,13}"),
    "secret": re.compile(r"""[^\s"',;]{5,200}[^\s"',;.?!]"""),
}
_SHORTEST, _MOST_SOUGHT = 3, 200
"""Of the values that are also replaced where no pattern finds them: their length, and how many."""


class Masker:
    """Masks the messages of one turn. A value that is found in any of them is replaced in all."""

    def __init__(
        self,
        replacement: Callable[[PiiSpan], str],
        messages: Iterable[Message],
        find: Finder = pii.find_pii,
    ) -> None:
        self._replacement, self._find = replacement, find
        self._known = {each.text.lower(): each.kind for each in pii_in(messages, find)}
        self._known = {t: kind for t, kind in self._known.items() if len(t) >= _SHORTEST}
        self._spared = ""
        self.originals: dict[str, str] = {}
        """By replacement, what it has replaced so far. It is never stored."""

    def follow(self, stored: str, message: Message) -> None:
        """Makes `message` agree with a turn that was masked and `stored` before it came."""
        self._spared = stored
        for _, text in _texts_in(message):
            for kind, pattern in _CUED.items():
                for value in dict.fromkeys(pattern.findall(text)):
                    if self._replacement(PiiSpan(kind, 0, len(value), value)) in stored:
                        self._known.setdefault(value.lower(), kind)

    def message(self, message: Message) -> Message:
        # Thinking may repeat PII, and a provider's signature holds it where no mask can reach.
        return rewritten(message.bare(), self._text)

    def request(self, request: Request) -> Request:
        tools = tuple(
            tool.model_copy(
                update={
                    "description": self._text("", tool.description),
                    "parameters": _rewritten(tool.parameters, self._in_schema),
                }
            )
            for tool in request.tools
        )
        messages = tuple(map(self.message, request.messages))
        variables = {name: self._text(name, text) for name, text in request.variables.items()}
        return Request(messages=messages, tools=tools, variables=variables)

    def _in_schema(self, name: str, text: str) -> str:
        return self._text("", text)

    def _text(self, name: str, text: str) -> str:
        text = valid_text(text)
        finds, lowered = _spans_in(name, text, self._find), text.lower()
        for value, kind in islice(self._known.items(), _MOST_SOUGHT):
            if value not in lowered:
                continue
            again = re.finditer(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text, re.IGNORECASE)
            finds += [PiiSpan(kind, *match.span(), match[0]) for match in again]
        parts, at = [], 0
        for found in sorted(finds, key=lambda each: (each.start, -each.end)):
            if found.end <= at or (found.text in self._spared and self._is_only_cued(found)):
                continue
            if found.start < at:
                found = PiiSpan("id", at, found.end, text[at : found.end])
            self.originals[new := self._replacement(found)] = found.text
            parts += [text[at : found.start], new]
            at = found.end
        return "".join([*parts, text[at:]])

    def _is_only_cued(self, found: PiiSpan) -> bool:
        """Returns whether the stored turn kept this value, as nothing there said what it was."""
        return found.kind in _CUED and self._replacement(found) not in self._spared


def said_in(request: Request) -> tuple[Message, ...]:
    """Returns a request's messages, and its variables as one more, to search them for PII."""
    if not request.variables:
        return request.messages
    # As arguments, since a variable's name can tell what its value is, as with a password.
    return *request.messages, assistant(calls=(Call(name="", arguments=request.variables),))


def substituting(secret: bytes, messages: Iterable[Message], find: Finder = pii.find_pii) -> Masker:
    """Returns a masker that writes realistic substitutes, for text that may be trained on."""
    return Masker(lambda found: substitute(found, secret), messages, find)


def redacted(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Replaces PII by placeholders such as `[email]`, in a conversation that will be continued.

    A model would take a realistic substitute for the user's own, and hand it to a real tool.
    """
    return tuple(map(Masker(lambda found: f"[{found.kind}]", messages).message, messages))


def adds_pii(answer: Message, request: Request, find: Finder = pii.find_pii) -> bool:
    """Returns whether the answer holds a placeholder, or PII that is nowhere in the request.

    To learn such an answer is to learn to make the value up.
    """
    said = re.sub(r"[\W_]", "", " ".join(m.text() for m in said_in(request))).casefold()
    finds = pii_in([answer], find)
    keys = (each.key[-PHONE_DIGITS:] if each.kind == "phone" else each.key for each in finds)
    return bool(_MARK.search(answer.text())) or any(key not in said for key in keys)


def pii_in(messages: Iterable[Message], find: Finder = pii.find_pii) -> Iterator[PiiSpan]:
    """Yields the PII in the messages' text and arguments."""
    for message in messages:
        for name, text in _texts_in(message):
            yield from _spans_in(name, valid_text(text), find)


def rewritten(message: Message, change: Callable[[str, str], str]) -> Message:
    """Applies `change(name, text)` to each text in a message. `name` is an argument's, or empty."""
    calls = tuple(
        call.model_copy(update={"arguments": _rewritten(call.arguments, change)})
        for call in message.calls
    )
    return message.model_copy(update={"content": change("", message.content), "calls": calls})


def _rewritten(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    if isinstance(value, dict):
        return {_key(key, change): _rewritten(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_rewritten(item, change, name) for item in value]
    if value is None or isinstance(value, bool) or (text := change(name, str(value))) == str(value):
        return value
    with suppress(ValueError):
        return type(value)(text)  # A number stays one, so that its tool's schema still holds.
    return text


def _key(key: str, change: Callable[[str, str], str]) -> str:
    """Masks a key that is data, such as an address, and leaves an argument's name."""
    return key if key.isidentifier() else change("", key)


def _texts_in(message: Message) -> list[tuple[str, str]]:
    texts: list[tuple[str, str]] = []

    def note(name: str, text: str) -> str:
        texts.append((name, text))
        return text

    rewritten(message, note)
    return texts


def _spans_in(name: str, text: str, find: Finder) -> list[PiiSpan]:
    """Finds PII in a value.

    Its argument's name can tell what its shape does not, as with a password.
    """
    if text and _SECRET_NAME.search(name):
        return [PiiSpan("secret", 0, len(text), text)]
    label = f"{valid_text(name).replace('_', ' ')[-80:]}: " if name else ""
    finds = (each for each in find(label + text) if each.start >= len(label))
    return [replace(f, start=f.start - len(label), end=f.end - len(label)) for f in finds]
