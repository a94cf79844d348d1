"""The harness search: proposals are compared on dev, and more are made from the winner."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pawl.core.harness import Examples, Specialist
from pawl.core.prompts import prompt_texts, with_prompt_text
from pawl.core.tasks import UNCHECKED
from pawl.core.templates import fills_alike
from pawl.improve import agent_proposers, app_proposers, example_pool, prompt_proposers, proposers
from pawl.improve.budget import FIT_SHARE, SEARCH_SHARE, Budget, Deadline
from pawl.improve.context import FIRST_ROUND, LoopContext
from pawl.improve.experience import Experience
from pawl.improve.first_harness import cover
from pawl.improve.halving import FEWEST_COMPARED, successive_halving
from pawl.improve.placeholders import with_placeholders
from pawl.improve.proposals import AttemptedTask, Proposal, ProposalContext, Proposer
from pawl.improve.records import Audited, SearchResult
from pawl.improve.reflection import Reflector
from pawl.improve.reflective_search import ReflectiveSearch
from pawl.tasks import pii
from pawl.tasks.words import leaves

_BUILT_IN: tuple[Proposer, ...] = (
    agent_proposers.propose_limits,
    agent_proposers.propose_worked_episodes,
    proposers.propose_formats,
    proposers.propose_sampling,
    agent_proposers.propose_runbook,
    agent_proposers.propose_allowed_tools,
    agent_proposers.propose_history,
    proposers.propose_thinking,
    agent_proposers.propose_step_skills,
    proposers.propose_skills,
    proposers.propose_prompts,
    proposers.propose_tool_listing,
)
_PASTEABLE: tuple[Proposer, ...] = (
    prompt_proposers.propose_known_labels,
    prompt_proposers.propose_fixed_examples,
)
"""They stand in for the retrieved examples and the constraint, where those cannot be had."""
_FOR_AN_APP: tuple[Proposer, ...] = (
    app_proposers.propose_worked_calls,
    app_proposers.propose_last_prompt,
    proposers.propose_sampling,
    proposers.propose_thinking,
)
_SHOWING_ANSWERS = (proposers.propose_formats, proposers.propose_skills)
_PASSES = 3
# The reflector's two proposals, and the first from code, which they would push out of the search.
_TRIED_WITH_A_REFLECTOR = 3
# Of cases, for each token that reflection may spend. That leaves half for the reply and its trial.
_CHARACTERS_FOR_A_TOKEN = 2
# Embedding leaves the search room for so many episodes, if that is no more than half of its share.
_AFTER_EMBEDDING = 4 * FIRST_ROUND


@dataclass
class Searcher:
    """Searches one specialist's harness, with its weights held fixed."""

    ctx: LoopContext
    experience: Experience
    budget: Budget
    generation: int
    pasteable: bool = False
    """Whether only the text of prompts may change."""
    trains: bool = False
    """Whether training follows the search."""

    def search(
        self, known: Mapping[str, str], base: str, audited: Audited, deadline: Deadline
    ) -> SearchResult:
        """Returns the ranking of `base` and the proposed changes to it.

        `known` holds the pairs to compare in any case, with their descriptions.
        """
        built_in = (*_PASTEABLE, *_BUILT_IN) if self.pasteable else _BUILT_IN
        built_in = _FOR_AN_APP if self.ctx.practice.is_app else built_in
        if self._leaves_examples_to_training(base):
            built_in = tuple(each for each in built_in if each not in _SHOWING_ANSWERS)
        proposers = (*self.ctx.proposers, *built_in)
        covered = {self.ctx.vary(base, self.covered(base)): "room for the added tasks"}
        reflected = self._reflected(base, audited, deadline)
        first = (*self.ctx.proposers, lambda _: reflected, *built_in)
        proposed = self._proposed(base, first, deadline, audited)
        choice = self._compare(known, proposed | covered, deadline)
        rewritten = next((each for each in proposed.items() if each[1] in dict(reflected)), None)
        for _ in range(_PASSES - 1):
            best = choice.field[0]
            if best.measured.pair in (base, *known) or choice.untried or not deadline.left:
                break
            base = best.measured.pair
            more = self._proposed(base, proposers, deadline, audited, but=best.description)
            if rewritten and best.description not in dict(reflected):
                # What has beaten the reflector's best may do better still together with it.
                on_it = self._proposed(rewritten[0], built_in, deadline, audited)
                more = {p: rewritten[1] for p in on_it if on_it[p] == best.description} | more
            again = self._compare({base: best.description}, more, deadline)
            choice, rewritten = _joined(choice, again), None
        return choice

    def fit(self, known: Mapping[str, str], trained: str) -> SearchResult:
        """Ranks the `known` pairs with changes to the harness that may suit the trained one."""
        deadline = self.budget.share(FIT_SHARE, of_checks=1)
        if self.experience.episodes():  # Its share buys too few of them to judge new weights by.
            spare = self.budget.until_gate()
            deadline = max(deadline, spare.within(spare.left / 2), key=lambda each: each.at)
        proposer: Proposer = proposers.for_trained_weights
        if self.ctx.practice.is_app:
            proposer = partial(app_proposers.with_prompts_of, [*map(self.ctx.specialist, known)])
        proposed = self._proposed(trained, [proposer], deadline, Audited())
        return self._compare(known, proposed, deadline)

    def covered(self, pair: str) -> Specialist:
        """Returns the pair's specialist, its constraint widened to allow every taught answer."""
        specialist = self.ctx.specialist(pair)
        return specialist if self.pasteable else cover(specialist, self.ctx.practice.taught)

    def _leaves_examples_to_training(self, pair: str) -> bool:
        """Tells whether the pair's weights have learnt in place of examples, and will learn more.

        Showing it answers then wastes a limited budget. `fit` tries that on the new weights.
        """
        has_learnt = bool(self.experience.trained_on(self.ctx.adapter(pair)))
        is_lean = not self.ctx.specialist(pair).examples.pool
        return self.trains and self.budget.is_limited and has_learnt and is_lean

    def _reflected(self, base: str, audited: Audited, deadline: Deadline) -> list[Proposal]:
        """Returns what the reflector proposes, if the budget has room to try that on dev."""
        if (ask := self.ctx.reflector) is None:
            return []
        is_app, why_not = self.ctx.practice.is_app, ""
        if is_app and not self.ctx.specialist(base).prompts:
            why_not = "the application has no named prompts, which `init --prompts DIR` gives it"
        elif deadline.room() < _TRIED_WITH_A_REFLECTOR * FEWEST_COMPARED:
            why_not = "the budget has no room to try its proposals"
        if why_not:
            self.ctx.progress.note(f"The reflector was not asked: {why_not}.")
            return []
        context = self._context(base, deadline, audited)
        half = deadline.within(deadline.left / 2)
        if checks := deadline.unless:
            half = replace(half, unless=checks.within(checks.left / 2))
        reflector = Reflector(
            ask, self.ctx.dev.requests, self.ctx.progress, self.ctx.practice.rubric
        )
        if self.budget.unit == "tokens":
            reflector.room = min(reflector.room, _CHARACTERS_FOR_A_TOKEN * half.left)

        def vetted(now: Specialist, proposal: Proposal) -> Specialist | None:
            return self._vetted(replace(context, now=now), *proposal)

        rng = random.Random(f"{self.generation} reflection")
        search = ReflectiveSearch(self.ctx, reflector, context, base, vetted, half, rng)
        return search.run(with_skill=not (self.pasteable or is_app))

    def _compare(
        self, known: Mapping[str, str], new: Mapping[str, str], deadline: Deadline
    ) -> SearchResult:
        candidates = {**known, **new, **known}
        return successive_halving(self.ctx.dev, candidates, deadline, self.budget, len(known))

    def _proposed(
        self,
        base: str,
        proposers: Sequence[Proposer],
        deadline: Deadline,
        audited: Audited,
        but: str = "",
    ) -> dict[str, str]:
        context, found = self._context(base, deadline, audited), dict[str, str]()
        limited = self.budget.is_limited
        offered = ((proposer, each) for proposer in proposers for each in proposer(context))
        for proposer, (description, proposal) in offered:
            # A user's proposer may give something new under an old description.
            may_rest = limited and proposer not in self.ctx.proposers
            if may_rest and self.experience.is_resting(description, self.generation):
                continue
            if description == but:
                continue
            if self.pasteable and not _is_pasteable(context.now, proposal):
                if proposer in self.ctx.proposers:
                    self.ctx.progress.note(f"Left out {description}: it changes more than prompts.")
            elif vetted := self._vetted(context, description, proposal):
                found.setdefault(self.ctx.vary(base, vetted), description)
        return found

    def _vetted(
        self, context: ProposalContext, description: str, proposal: Specialist
    ) -> Specialist | None:
        """Returns a proposal with its placeholders repaired, or None if it is not to be tried."""
        if (filled := _fillable(context.now, proposal)) is None:
            self.ctx.progress.note(f"Left out {description}: it changes a prompt's placeholders.")
            return None
        is_new = filled != context.now
        return filled if is_new and self._is_safe(context, description, filled) else None

    def _is_safe(self, context: ProposalContext, description: str, proposal: Specialist) -> bool:
        """Tells whether a proposal adds no PII, since every user is shown the harness."""
        shown = {id(example) for example in (*context.examples.pool, *context.now.examples.pool)}
        brought = _personal(proposal, shown) - _personal(context.now, shown)
        if kinds := sorted({kind for kind, _ in brought}):
            self.ctx.progress.note(
                f"Left out {description}: it holds personal data ({', '.join(kinds)})."
            )
        return not kinds

    def _context(self, pair: str, deadline: Deadline, audited: Audited) -> ProposalContext:
        experience, tasks = self.experience, self.ctx.practice.tasks
        # What only a self-check or a teacher has accepted is no example of a right answer.
        solved = experience.solutions().items()
        passes = {task: found.attempt for task, found in solved if not found.attempt.signal}
        shown, cases = self.ctx.practice.demonstrations, []
        for name, tries in experience.tries.items():
            if tries.generation == self.generation and tasks[name].checker != UNCHECKED:
                found = (passes[name].episode.answer,) if name in passes else ()
                right = next(iter(tasks[name].references or found), None)
                right = self.ctx.practice.answers.get(name, right)
                cases.append(AttemptedTask(tasks[name], tries.attempts[0], right))
        is_trained = self.ctx.adapter(pair) is not None
        acts = any(case.first.episode.tools for case in cases)
        return ProposalContext(
            now=self.covered(pair),
            dialect=self.ctx.dialect,
            worked=experience.worked(),
            examples=Examples() if self.pasteable or (is_trained and acts) else self._examples,
            cases=cases,
            successes=[(tasks[name], attempt) for name, attempt in passes.items()],
            audited=audited,
            deadline=deadline,
            demonstrations=[(tasks[name], each) for name, each in shown.items()],
            is_trained=is_trained,
            equipment=self.ctx.pairs.harness(pair).equipment,
            synthetic=experience.made.keys(),
        )

    @cached_property
    def _examples(self) -> Examples:
        deadline = self.budget.share(SEARCH_SHARE)
        left = deadline.left
        deadline = deadline.within(max(left / 2, left - _AFTER_EMBEDDING * deadline.pace))
        return example_pool.gather(self.ctx, self.experience.worked(), deadline)


def _joined(first: SearchResult, second: SearchResult) -> SearchResult:
    """Joins two rankings, the second of which was built on the winner of the first."""
    base = first.field[0]
    field = [
        ranked
        if ranked.measured.pair == base.measured.pair
        else ranked.model_copy(
            update={"description": f"{base.description}, and {ranked.description}"}
        )
        for ranked in second.field
    ]
    return SearchResult(field=(*field, *first.field[1:]), untried=second.untried)


def _is_pasteable(now: Specialist, proposal: Specialist) -> bool:
    """Tells whether a proposal changes nothing but the texts of prompts."""
    texts, rewritten = prompt_texts(proposal), now
    for name in prompt_texts(now).keys() & texts.keys():
        rewritten = with_prompt_text(rewritten, name, texts[name])
    return rewritten == proposal or prompt_proposers.only_adds_turns(now, proposal)


def _fillable(now: Specialist, proposal: Specialist) -> Specialist | None:
    """Returns a proposal with the placeholders that each prompt has now, if it can have them."""
    old, new = prompt_texts(now), prompt_texts(proposal)
    if old.keys() != new.keys():
        return proposal if prompt_proposers.only_adds_turns(now, proposal) else None
    for name in (name for name in old if old[name] != new[name]):
        if (text := with_placeholders(old[name], new[name])) is None:
            return None
        if now.template and not fills_alike(old[name], text):
            return None
        proposal = with_prompt_text(proposal, name, text)
    return proposal


def _personal(specialist: Specialist, shown: set[int]) -> set[tuple[str, str]]:
    fields = specialist.model_dump(mode="json", exclude={"examples"})
    examples = [each.to_json() for each in specialist.examples.pool if id(each) not in shown]
    texts = (text for _, text in leaves([fields, examples]) if isinstance(text, str))
    return {(found.kind, found.key) for text in texts for found in pii.find_pii(text)}
