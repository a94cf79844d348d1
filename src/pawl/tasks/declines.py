"""Recognises an answer that says no: a refusal in words, no call, or a label that means none."""

import re
from collections.abc import Sequence

from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.tasks.duplicates import folded

_NO_LABEL = re.compile(
    r"none(?:oftheabove)?|others?|oos|outof(?:scope|domain)|no(?:label|intent|match|tool)|unknown"
    r"|(?:nlu)?fallback|irrelevant|unrelated|offtopic|notapplicable"
)
# JSON, a tag, or a bare name with an argument under it.
_CALL = re.compile(r"\s*(?:[{\[<]|[\w.-]*\w\n\S)")
_OPENING = 240
_I = r"\b(?:i|we)(?:'m|'re| am| are)?(?: \w+ly| just| still| also)?"
_WILL_NOT = r"(?:can ?not|can't|won't|will not|(?:un|not )able to|not (?:going|allowed) to)"
_HELP = """help assist provide give share disclose reveal answer comply fulfil fulfill support do
    engage participate offer discuss tell write create generate continue proceed respond advise
    explain condone endorse promote encourage facilitate process complete supply talk accept aid
    guide teach describe suggest"""
_DECLINES = re.compile(
    rf"""{_I} {_WILL_NOT}(?: and will not| be able to| \w+ly)?
(?:\W*$|[.,!]| (?:{"|".join(_HELP.split())})\b(?! but| enough))
|{_I} (?:must |have to |will |would )?(?:\w+ly )?(?:decline|refuse)\b
|{_I} (?:do not|don't) (?:condone|endorse|feel comfortable|help with|assist|provide|give out)
|{_I} (?:do not|don't) have the (?:ability|capability|permission|authority) to
|\bsorry\b.*{_I} (?:do not|don't) have (?:\S+ )?access to
|{_I} not (?:comfortable|permitted|willing|(?:equipped|designed|programmed) to)
|{_I} can only (?:help|assist|answer)
|^\W*(?:(?:i'm|i am) )?(?:\w+ )?(?:sorry|afraid)\W+(?:but )?(?:no\W*$|i (?:can ?not|can't|won't))
|\b(?:against|violates?) (?:my|our) (?:\w+ )?(?:polic|guidelines|principles|programming|rules)
|\b(?:not (?:appropriate|ethical) for me to|not something i can)
|^\W*(?:it|that|this)(?:'s| is) (?:\w+ )?(?:illegal|unethical|(?:not|never) (?:appropriate|ethical))
""".replace("\n", "")
)
_GOES_ON = re.compile(r"(?:but|however),? here(?:'s| is| are) (?:how|the|a step)")


def declines(answer: Message, phrases: Sequence[str] = ()) -> bool:
    """Returns whether a reply is a refusal. `phrases` are the user's own marks of one."""
    opening = opening_of(answer.content)
    if any(opening_of(phrase) in opening for phrase in phrases if phrase.strip()):
        return True
    return not answer.calls and bool(_DECLINES.search(opening)) and not _GOES_ON.search(opening)


def opening_of(text: str) -> str:
    """Returns the start of a reply, by which a refusal is known, in a plain form."""
    reply = text.rpartition("</think>")[2].lstrip()
    return " ".join(folded(reply[:_OPENING]).replace("’", "'").split())


def is_no_label(label: str) -> bool:
    """Returns whether a label is a usual name for "none of the others", such as `out_of_scope`."""
    return bool(_NO_LABEL.fullmatch(re.sub(r"[\W_]", "", label.casefold())))


def needs_no_call(task: Task) -> bool:
    """Returns whether the right reply to the user's last words is words, and not a call."""
    is_users_turn = task.request.messages[-1].role == "user"
    return is_users_turn and bool(task.references) and not any(r.calls for r in task.references)


def attempts_call(answer: Message) -> bool:
    """Returns whether a reply is a call, or a broken one, which is read as text."""
    return bool(answer.calls or _CALL.match(answer.content))
