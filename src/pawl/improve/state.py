"""What the stages and the training method share while they work on one specialist."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from pawl.improve.budget import SELECT_SHARE, Budget
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience
from pawl.improve.halving import successive_halving
from pawl.improve.journal import Journal
from pawl.improve.records import Measured, SearchResult, StartingPairs
from pawl.improve.search import Searcher
from pawl.improve.settings import StageSwitches


@dataclass
class SpecialistRun:
    """One specialist's part of one generation."""

    ctx: LoopContext
    experience: Experience
    journal: Journal
    budget: Budget
    start: StartingPairs
    switches: StageSwitches
    seed: int
    is_last: bool
    """Whether no generation follows this one."""

    @property
    def cannot_train(self) -> str:
        """Says why no weights can be trained. It is empty if they can."""
        if self.switches.pasteable:
            return "only prompts may change."
        if self.ctx.trainer is None:
            return "the model is on an endpoint."
        return "" if self.switches.trains else "training was skipped."

    @cached_property
    def attempting(self) -> str:
        """Is the pair that attempts tasks. An edited application makes other calls than before."""
        ctx, start = self.ctx, self.start
        if start.edit and ctx.practice.is_app:
            return ctx.vary(start.edit, ctx.specialist(start.edit), ctx.adapter(start.best))
        return start.best

    @cached_property
    def searcher(self) -> Searcher:
        generation, pasteable = self.journal.generation, self.switches.pasteable
        trains = not self.cannot_train
        return Searcher(self.ctx, self.experience, self.budget, generation, pasteable, trains)

    @cached_property
    def searched(self) -> SearchResult:
        """Is the result of the harness search, for the stages that come after it."""
        result = self.journal.recall("search", SearchResult)
        assert result is not None
        return result

    @cached_property
    def harness_only(self) -> Measured:
        """Is the best harness with the live weights, which new weights must beat."""
        ctx, start = self.ctx, self.start
        if ctx.adapter(start.best) == ctx.adapter(start.live):
            return self.searched.winner
        candidates = {start.harness_only: self.describe(start.harness_only)}
        if (winner := self.searched.winner.pair) != start.best:
            alone = ctx.vary(start.edit or start.live, ctx.specialist(winner))
            candidates.setdefault(alone, "the best harness, with the live weights")
        compare = partial(self.compare, candidates, SELECT_SHARE)
        return self.journal.once("harness-only", SearchResult, compare).winner

    def compare(
        self, candidates: Mapping[str, str], share: float, *, of_checks: float = 0.5
    ) -> SearchResult:
        """Ranks pairs, each given with its description, on dev within a share of the budget."""
        deadline = self.budget.share(share, of_checks=of_checks)
        return successive_halving(self.ctx.dev, candidates, deadline, self.budget)

    def describe(self, pair: str) -> str:
        """Names one of the pairs that the generation began with."""
        return "the live pair" if pair == self.start.live else "the last generation's pair"

    def rng(self, stage: str) -> random.Random:
        """Returns a stage's own random stream, which no other stage disturbs."""
        return random.Random(f"{self.seed} {stage}")
