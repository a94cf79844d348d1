"""The reflector: a model that reads failures and writes a prompt or a skill, which is vetted."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pawl.agent.builtin_tools import SkillLibrary
from pawl.core.digests import digest, short
from pawl.core.episodes import Step
from pawl.core.harness import Skill, Specialist
from pawl.core.messages import Request
from pawl.core.progress import Progress
from pawl.core.prompts import SYSTEM_PROMPT, prompt_texts, with_prompt_text
from pawl.improve.context import Brief
from pawl.improve.prompt_proposers import added_to
from pawl.improve.proposals import Proposal, ProposalContext, first_that_fit, with_skills
from pawl.improve.reflection_brief import TAGS, Failure, Kind, brief, shown, tagged
from pawl.tasks import pii
from pawl.tasks.words import ngrams, words

_MOST_CASES = 6
# For the cases of one request together. A longer one is shown only if no other fits.
_CASE_CHARACTERS = 24_000
_LONGEST = 8000
# So many words in a row are a copy, and so is the whole of a shorter request, if not very short.
_COPY, _SHORTEST_COPY = 8, 4
_MASK = re.compile(r"\[(?:secret|email|iban|card|ssn|ip|phone|address)\]")


@dataclass
class Reflector:
    """Asks a model for a better prompt or a new skill, and vets its reply."""

    ask: Callable[[Brief], Step]
    dev: Sequence[Request]
    """Never sent. A proposal that repeats one would win the search unfairly."""
    progress: Progress
    rubric: str = ""
    requests: int = 0
    """How many it has been sent."""
    room: float = _CASE_CHARACTERS
    """The characters of cases in one request. It shrinks to what the model's context takes."""

    def prompt(
        self, now: Specialist, name: str, failures: Sequence[Failure], *, adds: bool = False
    ) -> Proposal | None:
        """Proposes another text for the prompt of this name. With `adds`, its old lines stay."""
        old, what = prompt_texts(now)[name], "prompt" if name == SYSTEM_PROMPT else f"`{name}`"
        kind: Kind = "addition" if adds else "rewrite"
        reply = self._reply(kind, now, name, failures)
        text = tagged(reply.text, *TAGS[kind])
        if fault := self._fault(reply, [text], old):
            self.progress.note(f"The reflector's {what} was left out: {fault}.")
            return None
        text = added_to(old, text) if adds else text
        return _named(what, [text]), with_prompt_text(now, name, text)

    def skill(self, context: ProposalContext, failures: Sequence[Failure]) -> Proposal | None:
        """Proposes one more skill."""
        name, old = next(iter(prompt_texts(context.now).items()))
        reply = self._reply("skill", context.now, name, failures)
        parts = [tagged(reply.text, tag) for tag in TAGS["skill"]]
        if not (fault := self._fault(reply, parts, old)):
            skilled = with_skills(context, [_skill(context.now, *parts)])
            if skilled and _is_reached(skilled, context):
                return _named("skill", parts), skilled
            fault = "no task would load it" if skilled else "it would displace yours"
        self.progress.note(f"The reflector's skill was left out: {fault}.")
        return None

    def _reply(self, kind: Kind, now: Specialist, name: str, failures: Sequence[Failure]) -> Step:
        """Shows the first failures that fit, whole, and fewer if its context is too short."""
        cases = [shown(failure, now, name) for failure in failures]
        shortest = [min(cases, key=len)]
        while True:
            some = first_that_fit(cases, _MOST_CASES, self.room) or shortest
            self.progress.update(f"Reflecting on {len(some)} of {len(cases)} failures", 0)
            self.requests += 1
            reply = self.ask(brief(kind, now, name, self.rubric, some))
            if reply.finish != "context" or some == shortest:
                return reply
            self.room = min(self.room, sum(map(len, some)) // 2)

    def _fault(self, reply: Step, parts: Sequence[str], old: str) -> str:
        text = "\n".join(parts)
        if reply.finish == "context":
            return "not even one case fits its context"
        if reply.finish != "stop" or not all(parts):
            return "its reply was missing, cut short or not in the form asked for"
        if len(text) > (longest := len(old) + _LONGEST):
            return f"it has over {longest:,} characters"
        if _masks(text) - _masks(old):
            return "it holds personal data, or a mask in the place of some"
        if (_runs(text) - _runs(old)) & self._dev_runs:
            return "it repeats a dev task"
        return ""

    @cached_property
    def _dev_runs(self) -> set[tuple[str, ...]]:
        said = (words(m.content) for r in self.dev for m in r.messages if m.role == "user")
        long_enough = (each for each in said if len(each) >= _SHORTEST_COPY)
        return {run for each in long_enough for run in ngrams(each, min(_COPY, len(each)))}


def _named(what: str, parts: Sequence[str]) -> str:
    """Returns a proposal's description, which tells it from the reflector's others."""
    return f"the reflector's {what} {short(digest(list(parts)))[:4]}"


def _skill(now: Specialist, name: str, when: str, body: str) -> Skill:
    """Makes the skill. One of the same name, which a person may have written, stays."""
    own, name = now.skills, "-".join(re.findall("[a-z0-9]+", name.lower()))[:56].strip("-")
    if not name or any(skill.name == name for skill in own.library):
        name = f"{name or 'skill'}-{digest(body)[:6]}"
    return Skill(name=name, description=" ".join(when.split())[:1000], body=body)


def _is_reached(skilled: Specialist, context: ProposalContext) -> bool:
    """Tells whether any attempted task would load the newest skill."""
    if skilled.skills.loading != "selected" or skilled.examples.embedder:
        return True
    library, newest = SkillLibrary(skilled.skills, None), skilled.skills.library[-1]
    said = (
        m.content for case in context.cases for m in case.task.request.messages if m.role == "user"
    )
    return any(library.select(text) == newest for text in said)


def _masks(text: str) -> set[str]:
    return {found.text for found in pii.find_pii(text)} | set(_MASK.findall(text))


def _runs(text: str) -> set[tuple[str, ...]]:
    said = words(text)
    return {run for length in range(_SHORTEST_COPY, _COPY + 1) for run in ngrams(said, length)}
