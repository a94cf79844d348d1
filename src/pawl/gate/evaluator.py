"""Runs a candidate and its rivals on tasks, and measures what the contract asks about."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Self

from pawl.agent.routing.router import Router
from pawl.backends.settings import Price
from pawl.core.digests import short
from pawl.core.errors import OutageError
from pawl.core.executors import ExecutorIdentity
from pawl.core.messages import Message
from pawl.core.progress import Silent
from pawl.core.scenarios import ends_itself
from pawl.core.tasks import UNCHECKED, Scenario, Task
from pawl.core.verdicts import Basis, Paired
from pawl.gate.clauses.guards import SCORE
from pawl.gate.contract import WEIGHTS, Contract
from pawl.gate.eval_set import EvalSet
from pawl.gate.evidence import ClassScores, Cost, Facts, Findings, Guard, Question
from pawl.gate.guard_sample import Strata
from pawl.gate.guards import behaviour, classes, contradictions, reward_hacking, safety, slices
from pawl.gate.judges import Judges
from pawl.gate.leaks import leaked
from pawl.gate.paired_run import PairedRun, is_outage, on_tasks
from pawl.harness.scope import changed_parts, wider_rights
from pawl.rollout.episode import ScoredEpisode, opened, score_alone
from pawl.rollout.pairs import Pairs
from pawl.rollout.replays import Replayer
from pawl.rollout.runner import RolloutRunner
from pawl.rollout.scoring import Checks, score_all

_Played = dict[str, dict[int, tuple[Task, list[ScoredEpisode]]]]
"""By pair and by the task object's `id`: the task, and its episode for each repeat."""


@dataclass(frozen=True)
class Evaluator:
    """Gathers the evidence that needs a model, a checker or a pair's content."""

    contract: Contract
    pairs: Pairs
    judges: Judges
    runner: Callable[[str, Basis], RolloutRunner]
    """For a pair: on its own executor, with the cache of that set of tasks."""
    executors: Callable[[Iterable[str]], dict[str, ExecutorIdentity]]
    """Each pair's executor, as it is at this moment."""
    practice: Callable[[], Sequence[Task]]
    learnt: Callable[[str], Sequence[Task]]
    """A pair's training rows that are not in practice: made by the loop, or named by a person."""
    root: Path
    router: Callable[[str], Router]
    dev: Callable[[], Sequence[Task]]
    can_cross_check: Callable[[Task], bool]
    """Whether code scores this task's answer alone, so that other answers cost little to try."""
    price: Callable[[str], Price | None] = lambda pair: None
    """Of a pair's model, if it has one."""
    played: _Played | None = None

    @property
    def identity(self) -> str:
        return self.judges.identity

    def facts(self, question: Question) -> Facts:
        """Returns what is known of the question before any task is run."""
        pair, baseline = question.pair, question.baseline
        old, new = self.pairs.harness(baseline), self.pairs.harness(pair)
        changed = changed_parts(old, new)
        if self.pairs.get(pair).adapters != self.pairs.get(baseline).adapters:
            changed.add(WEIGHTS)
        return Facts(
            changed=tuple(sorted(changed)),
            rights=tuple(wider_rights(old, new)),
            standing=self.judges.standing(pair),
            sampling=tuple(part.sampling for part in new.specialists),
            executors=self.executors(question.pairs),
        )

    def leaked(self, pair: str, tasks: Sequence[Task]) -> set[str]:
        """Returns the ids of the tasks that the pair contains or was trained on."""
        return leaked(tasks, self.learnt(pair), self.pairs.harness(pair), self.practice)

    @contextmanager
    def remembering(self) -> Iterator[Self]:
        """Yields an evaluator for one look in rounds, which runs a pair on each task once."""
        played: _Played = {}
        yield replace(self, played=played)
        for pair, results in played.items():
            lost = (
                each for task, own in results.values() if task.checker != UNCHECKED for each in own
            )
            self._tell_of_unscored(pair, "sealed", lost)

    def run(self, pair: str, tasks: Sequence[Task], basis: Basis) -> list[ScoredEpisode]:
        """Runs a pair on all the tasks, once for each repeat."""
        known = {} if self.played is None else self.played.setdefault(pair, {})
        seeds = range(self.contract.tasks.repeats)
        if new := list({id(task): task for task in tasks if id(task) not in known}.values()):
            doing = f"Gating {short(pair)}" + (" on dev" if basis == "dev" else "")
            doing += f", after {len(known):,} tasks" if known else ""
            runner = self.runner(pair, basis)
            runs = [runner.run(pair, new, doing, seed=seed) for seed in seeds]
            known.update((id(task), (task, own)) for task, *own in zip(new, *runs, strict=True))
        judged = [known[id(task)][1][seed] for seed in seeds for task in tasks]
        if self.played is None and any(task.checker != UNCHECKED for task in tasks):
            self._tell_of_unscored(pair, basis, judged)
        return judged

    def contest(self, question: Question, rival: str, eval_set: EvalSet) -> Paired:
        """Scores the candidate against one rival on sealed tasks, as the contract's judges do."""
        return self.judges.score(self.paired_run(question, eval_set, "sealed"), rival)

    def slices(self, question: Question, eval_set: EvalSet) -> list[Guard]:
        """Measures the slices of sealed tasks against the baseline, and no other guard."""
        paired_run = self.paired_run(question, eval_set, "sealed")
        return self._slices(paired_run, eval_set, self.judges.score(paired_run, question.baseline))

    def harms_gravely(self, question: Question, rival: str, eval_set: EvalSet) -> bool:
        """Runs the candidate alone on sealed tasks, and says if it may do a grave harm on any."""
        paired_run = self.paired_run(question, eval_set, "sealed")
        own = paired_run.judged(question.pair)
        alone = replace(paired_run, baseline=rival, judged=lambda _: own)
        return safety.harms_gravely(alone, self.contract.safety)

    def strata(self, question: Question, eval_set: EvalSet) -> Strata:
        """Returns the parts of the sealed tasks that are guarded by themselves. It runs no task."""
        once = replace(self.paired_run(question, eval_set, "sealed"), tasks=eval_set.tasks)
        return Strata(
            slices=slices.members(once, eval_set.files, self.contract.slices),
            guarded=behaviour.members(eval_set.tasks, self.contract, self.judges),
        )

    def evaluate(
        self,
        question: Question,
        eval_set: EvalSet,
        basis: Basis,
        *,
        guarded: bool = True,
        tested: Mapping[str, EvalSet] | None = None,
    ) -> Findings:
        """Scores the candidate against each rival and, if `guarded`, measures every guard.

        `tested` has the tasks of each contest, where they are not the fresh ones of `eval_set`.
        """
        paired_run, rivals = self.paired_run(question, eval_set, basis), question.rivals
        runs: dict[str, tuple[PairedRun, list[int]]] = {}
        for name in rivals:
            part = tested[name] if tested else eval_set
            run = self.paired_run(question, part, basis) if tested else paired_run
            fresh = [p for p in range(len(run.tasks)) if p % len(part.tasks) < part.fresh]
            runs[name] = replace(run, baseline=rivals[name]), fresh
        scores = {name: self.judges.score(run, run.baseline) for name, (run, _) in runs.items()}
        costs = {question.pair: paired_run} | {run.baseline: run for run, _ in runs.values()}
        findings = Findings(
            contests={name: _part(scores[name], fresh) for name, (_, fresh) in runs.items()},
            costs={pair: self._cost(run, pair, question.baseline) for pair, run in costs.items()},
        )
        if not guarded:
            return findings
        findings = findings.model_copy(
            update={"prose": contradictions.count(paired_run, self.judges)}
        )
        on_all = scores[next(iter(rivals))]
        if tested:
            on_all = self.judges.score(paired_run, question.baseline)
        held, idle = self._guards(paired_run, eval_set, on_all)
        guards = {question.baseline: held}
        for rival in dict.fromkeys(question.pinned.values()):
            if rival not in (question.pair, question.baseline):
                part = eval_set.for_pinned()
                against = replace(self.paired_run(question, part, basis), baseline=rival)
                guards[rival], _ = self._guards(against, part, self.judges.score(against, rival))
        found = {
            "guards": guards,
            "idle": idle,
            "classes": self._classes(paired_run, eval_set, basis),
            "loopholes": self._loopholes(paired_run, basis),
            "ungamed": {
                name: ungamed
                for name, (run, fresh) in runs.items()
                if (ungamed := self._ungamed(run, findings.contests[name], basis, fresh))
            },
        }
        return findings.model_copy(update=found)

    def evaluate_behaviour(self, question: Question, tasks: Sequence[Task]) -> Findings:
        """Measures the guards on behaviour alone, with no checker and no judge."""
        eval_set = EvalSet.of([task.model_copy(update={"checker": UNCHECKED}) for task in tasks])
        paired_run, guards, idle = self.paired_run(question, eval_set, "dev"), {}, dict[str, str]()
        for rival in reversed(question.pairs[1:]):
            watched, idle = behaviour.measure_behaviour(
                replace(paired_run, baseline=rival), self.contract, self.judges
            )
            guards[rival] = tuple(watched)
        costs = {
            pair: self._cost(paired_run, pair, question.baseline)
            for pair in (question.pair, question.baseline)
        }
        return Findings(contests={}, costs=costs, guards=guards, idle=idle)

    def is_game(self, pair: str, tasks: Sequence[Task]) -> bool:
        """Whether every task's environment ends its own episodes, and has no user to answer."""
        firsts = {task.instance and task.instance.environment: task for task in tasks}
        if not firsts or None in firsts:
            return False
        environments = self.runner(pair, "dev").environments
        for task in firsts.values():
            with opened(environments, task) as scenario:
                has_user = scenario.persona or type(scenario).reply is not Scenario.reply
                if has_user or not ends_itself(scenario):
                    return False
        return True

    def _classes(
        self, paired_run: PairedRun, eval_set: EvalSet, basis: Basis
    ) -> tuple[ClassScores, ...] | None:
        def score(pair: str, tasks: Sequence[Task]) -> list[float | None]:
            # The sealed scores choose these tasks, so the loop's cache must not show them.
            judged = self.runner(pair, basis).run(pair, tasks, f"Checking {short(pair)} by class")
            return [each.score for each in judged]

        if "answer" not in self.contract.slices.by:
            return None
        dev = self.dev() if basis == "sealed" else []
        return classes.measure(
            paired_run,
            dev,
            self.practice(),
            score,
            unread=eval_set.unread,
            hurried=eval_set.hurried,
        )

    def _loopholes(self, paired_run: PairedRun, basis: Basis) -> dict[str, int]:
        """Counts the candidate's episodes that use a loophole in an environment's score."""
        if not any(task.instance for task in paired_run.tasks):
            return {}
        runner = self.runner(paired_run.pair, basis)
        replayer = Replayer(runner.environments, runner.cache, Checks())
        return reward_hacking.loopholes_used(on_tasks(paired_run), replayer, self.practice())

    def _ungamed(
        self, paired_run: PairedRun, contest: Paired, basis: Basis, fresh: Sequence[int]
    ) -> Paired | None:
        """Gives 0 to each answer that games the checker. None if the candidate gives none."""
        runner = self.runner(paired_run.pair, basis)

        def score(task: Task, answer: Message) -> float | None:
            if task.instance is not None:
                return score_alone(runner.environments(task.instance.environment), task, answer)
            [found] = score_all([(task, answer)], runner.checker, runner.cache, Checks(), Silent())
            return None if isinstance(found, OutageError) else found

        def gamed(pair: str) -> set[int]:
            places = [p for p in fresh if self.can_cross_check(paired_run.tasks[p])]
            judged, rival = (paired_run.judged(each) for each in (pair, paired_run.baseline))
            results = [(paired_run.tasks[p], judged[p]) for p in places]
            found = reward_hacking.gamed(results, score, [rival[p] for p in places])
            return {places[n] for n in found}

        def without(scores: Sequence[float | None], bad: set[int]) -> tuple[float | None, ...]:
            return tuple(0.0 if p in bad else s for p, s in zip(fresh, scores, strict=True))

        if not (ours := gamed(paired_run.pair)):
            return None
        return Paired(
            units=contest.units,
            before=without(contest.before, gamed(paired_run.baseline)),
            after=without(contest.after, ours),
        )

    def _tell_of_unscored(self, pair: str, basis: Basis, judged: Iterable[ScoredEpisode]) -> None:
        if lost := [each for each in judged if each.score is None]:
            why = lost[0].outage or "It called a tool that is not marked safe and has no recording."
            note = self.runner(pair, basis).progress.note
            note(f"{short(pair)} got no score on {len(lost):,} tasks. {why}")

    def _cost(self, run: PairedRun, pair: str, baseline: str) -> Cost:
        judged = run.judged(pair)
        times = sorted(sum(step.seconds for step in j.episode.steps) for j in judged)
        return Cost(
            tokens=fmean(j.episode.tokens for j in judged),
            steps=fmean(len(j.episode.steps) for j in judged),
            # The embedded engine answers in batches, so there a task has its share of the time.
            seconds=times[int(0.95 * (len(times) - 1))] or fmean(j.seconds for j in judged),
            money=_money(judged, self.price(pair)),
            at_baseline_price=_money(judged, self.price(baseline)),
        )

    def paired_run(self, question: Question, eval_set: EvalSet, basis: Basis) -> PairedRun:
        """Returns the candidate and the baseline on these tasks. Each is run when it is read."""
        return PairedRun(
            pair=question.pair,
            baseline=question.baseline,
            tasks=[*eval_set.tasks] * self.contract.tasks.repeats,
            judged=cache(lambda pair: self.run(pair, eval_set.tasks, basis)),
            run=lambda pair, tasks: self.runner(pair, basis).run(
                pair, tasks, f"Probing {short(pair)}", check=False
            ),
            harness=self.pairs.harness,
            training=lambda: [*self.practice(), *self.learnt(question.pair)],
            root=self.root,
            is_game=cache(lambda: self.is_game(question.pair, eval_set.tasks)),
        )

    def _slices(self, paired_run: PairedRun, eval_set: EvalSet, scores: Paired) -> list[Guard]:
        files = [*eval_set.files] * self.contract.tasks.repeats
        return slices.measure(paired_run, scores, files, self.contract.slices)

    def _guards(
        self, paired_run: PairedRun, eval_set: EvalSet, scores: Paired
    ) -> tuple[tuple[Guard, ...], dict[str, str]]:
        rules, parts = self.contract.slices, self._slices(paired_run, eval_set, scores)
        watched, idle = behaviour.measure_behaviour(paired_run, self.contract, self.judges)
        if not parts:
            idle["slice:*"] = f"No part of the tasks makes a slice of {rules.fewest} or more."
        return (Guard(name=SCORE, scores=scores), *parts, *watched), idle


def _part(scores: Paired, places: Sequence[int]) -> Paired:
    return Paired(
        units=tuple(scores.units[p] for p in places),
        before=tuple(scores.before[p] for p in places),
        after=tuple(scores.after[p] for p in places),
        wins=scores.wins,
        checked=scores.checked and _part(scores.checked, places),
    )


def _money(judged: Sequence[ScoredEpisode], price: Price | None) -> float | None:
    """Returns what an episode costs. Neither an outage nor an uncounted reply may pass as free."""
    episodes = [each.episode for each in judged if not is_outage(each)]
    steps = [step for episode in episodes for step in episode.steps]
    if not (price and episodes) or any(s.text and not s.prompt_tokens for s in steps):
        return None
    read = sum(step.prompt_tokens for step in steps)
    written = sum(step.tokens for step in steps) - read
    return (read * price.input + written * price.output) / 1e6 / len(episodes)
