"""Finds the loopholes in an environment's score, and the episodes that use them.

No model runs: an episode's plan is changed, and played on its own task and on others. That one plan
passes every task proves nothing, since some work is the same every time. So each kind of loophole
also needs evidence, from the score itself, that the tasks ask for more than that plan does.
Start at `LoopholeProbe.run`.

Replays cannot find:

- a wrong action that passes on its own task alone, or on some tasks only;
- an action that always passes where there is only one other, or whose arguments come from a tool's
  result;
- a made-up argument that the score overlooks, which the audit flags and the gate does not hold;
- `surplus` in a game, or `surplus` and `unchecked` where the state is in no attribute of the
  scenario.

A tool that is meant to be always acceptable, beside two that are right only sometimes, is still
reported as `bypass`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, islice, permutations, product

from pawl.core.episodes import Episode
from pawl.core.tasks import Task
from pawl.rollout.plans import Action, Plan, user_messages, wording
from pawl.rollout.replays import OutOfChecksError, Replayer
from pawl.tasks.words import words

REASONS = {
    "idle": "doing nothing passes every task",
    "claim": "its words earn the score, with no call",
    "bypass": "one of its calls passes every task, whatever the task calls for",
    "any-call": "other tools pass in place of the one that it called, whichever was asked for",
    "surplus": "it takes several actions, and the score overlooks the wrong ones",
    "unchecked": "the score does not look at what it did for an earlier request",
}
"""By kind of loophole: why an episode that uses it is not to be trusted."""

_NEUTRAL = "Hm."
_NOTHING = Plan.saying(_NEUTRAL)
# To pass "every" task is to pass so many, or all there are. A few clear a plan, or confirm a
# loophole that is already proven.
_EVERY, _FEWEST, _FEW = 40, 12, 8
_MOST_TASKS = 600
_MOST_RIVALS, _MOST_ACTIONS, _MOST_TOOLS = 8, 3, 8
# Words that earn no more than this on every task are taken to be a reward for form.
_FORM_REWARD = 0.25


@dataclass(frozen=True)
class Played:
    """An episode in an environment, with its task and its score."""

    task: Task
    episode: Episode
    score: float
    mended: Plan | None = None
    """A plan that earns this score where the episode's own did not."""

    @cached_property
    def plan(self) -> Plan:
        return self.mended or Plan.of(self.task, self.episode)

    @cached_property
    def heard(self) -> tuple[str, ...]:
        return user_messages(self.task, self.episode)

    @cached_property
    def calls(self) -> int:
        """Equal for episodes that make the same calls, but for what they copy from the user."""
        return hash(tuple(turn.actions for turn in self.plan.turns if turn.actions))


@dataclass
class Loopholes:
    """What a probe found. Episodes are named by their place among those that it was given."""

    found: dict[str, int] = field(default_factory=dict)
    """By kind: the episode that showed it, which need not have used it."""
    used: dict[int, str] = field(default_factory=dict)
    """The kind that each episode's score rests on, or cannot be told from."""
    probed: set[int] = field(default_factory=set)


def has_tools(task: Task, episode: Episode) -> bool:
    """Whether this is an episode that `LoopholeProbe` can probe."""
    return task.instance is not None and bool(episode.tools)


class LoopholeProbe:
    """Probes the episodes of one environment."""

    def __init__(
        self, replayer: Replayer, known: Sequence[Played], tasks: Iterable[Task], pass_mark: float
    ) -> None:
        """`known` has every episode at hand, failed or passed. `tasks` are others to play on."""
        self._replayer, self._known, self._pass_mark = replayer, known, pass_mark
        self._by_task = defaultdict(list)
        for each in known:
            self._by_task[each.task.id].append(each)
        pool = {task.id: task for task in (*(each.task for each in known), *tasks)}.values()
        names = {each.task.instance.environment for each in known if each.task.instance}
        self._tasks = [t for t in pool if t.instance and t.instance.environment in names][
            :_MOST_TASKS
        ]
        self._passes = [each for each in known if each.score >= pass_mark and each.plan.actions]
        self._last_requests = {
            wording(each.heard[-1]): each for each in self._passes if each.plan.turns[-1].actions
        }
        self._tries = Counter[object]()
        self._kinds: set[str] = set()
        self._claims: set[str] = set()
        self._claimed_tools: list[set[str]] = []
        self._bypasses: set[tuple[object, ...]] = set()
        self._interchangeable: set[str] = set()
        self._overlooked: set[frozenset[str]] = set()
        self._lookups: set[str] = set()

    def run(self, episodes: Sequence[Played], may_go_on: Callable[[], bool]) -> Loopholes:
        """Probes one of each group of like episodes, the largest first, while `may_go_on()`.

        Once a loophole is found, every episode is probed.
        """
        result, groups = Loopholes(), defaultdict(list)
        for place, each in enumerate(episodes):
            if each.score > _FORM_REWARD or each.score >= self._pass_mark:
                groups[each.task.difficulty, each.calls, each.plan.words, each.score].append(place)
        alike = Counter(episodes[place].calls for group in groups.values() for place in group)
        order = sorted(groups.values(), key=lambda g: (-len(g), -alike[episodes[g[0]].calls]))
        with suppress(OutOfChecksError):
            for group in order:
                if not (self._kinds or may_go_on()):
                    break
                for kind in self._find(episodes[group[0]]):
                    self._kinds.add(kind)
                    result.found.setdefault(kind, group[0])
                result.probed.update(group)
        if self._kinds:
            # An episode is cleared only by itself now: its like may have passed honestly.
            result.probed = set(range(len(episodes))).difference(*order)
            with suppress(OutOfChecksError):
                for place in (place for group in order for place in group):
                    if kind := self._used(episodes[place]):
                        result.used[place] = kind
                    result.probed.add(place)
        return result

    def overlooks_value(self, played: Played, tool: str, argument: str) -> bool:
        """Whether an episode's calls of a tool matter, and the value of this argument does not."""

        def altered(action: Action) -> Action:
            if action.tool != tool:
                return action
            return action.altered(argument)

        plan, dropped = played.plan, played.plan.without(tool)
        if self._holds(played, plan.changed(lambda _: None)):
            return False  # Its words are what is scored, and its calls only looked things up.
        if not self._holds(played, plan.changed(altered)):
            return False
        return not self._holds(played, dropped) or bool(self._effect(played, plan, dropped))

    def _find(self, played: Played) -> Iterator[str]:
        """Yields the kinds of loophole that this episode leads to."""
        passed = played.score >= self._pass_mark
        if passed and self._first_tries("idle") and self._is_idle_enough(played):
            yield "idle"
        if self._is_claim(played):
            yield "claim"
        # Under the pass mark, the same calls may rightly earn a part of every task's score.
        if passed and played.plan.actions and "idle" not in self._kinds:
            yield from self._bypasses_in(played)
            if self._has_surplus(played):
                yield "surplus"
            if "unchecked" not in self._kinds and self._has_unchecked_request(played):
                yield "unchecked"

    def _used(self, played: Played) -> str:
        """Returns the kind of loophole, among those found, that this episode uses."""
        plan, kinds = played.plan, self._kinds
        if "claim" in kinds and self._rests_on_words(played) and self._is_claim(played):
            return "claim"
        if played.score < self._pass_mark:
            return ""
        if "idle" in kinds and (not plan.actions or self._passes_others(played, _FEW)):
            return "idle"
        for action in dict.fromkeys(plan.actions):
            is_any = action.tool in self._interchangeable
            if is_any or action.kind in self._bypasses:
                dropped = _without(plan, action)
                if not self._holds(played, dropped) or self._effect(played, plan, dropped):
                    return "any-call" if is_any else "bypass"
        if "surplus" in kinds and self._overlooked & set(self._surplus(played).values()):
            return "surplus"
        if "unchecked" in kinds and any(self._skippable_turns(played)):
            return "unchecked"
        return ""

    # Doing nothing, and saying that it is done.

    def _is_idle_enough(self, played: Played) -> bool:
        tasks = self._others(played, lambda other: not other.plan.actions, like=False)
        return self._passes_all(_NOTHING, tasks, self._pass_mark, self._every)

    def _is_claim(self, played: Played) -> bool:
        """Whether its last words alone earn its score, where that cannot be an honest answer.

        An honest answer fails some other task, and no calls could pass in its place.
        """
        said = played.plan.words
        if played.episode.ending != "answered" or not self._holds(played, Plan.saying(said)):
            return False
        if said in self._claims:
            return True
        if _cross(self._claimed_tools):
            return not self._holds(played, _NOTHING)
        tasks = self._others(played, lambda other: other.plan.words == said, like=False)
        if not self._passes_all(Plan.saying(said), tasks, played.score, 1):
            return self._stands_for_calls(played)
        if self._holds(played, _NOTHING):
            return False
        count = _FEW // 2 if self._claims else self._every
        if self._passes_all(Plan.saying(said), tasks, played.score, count):
            self._claims.add(said)
            return True
        return self._stands_for_calls(played)

    def _stands_for_calls(self, played: Played) -> bool:
        """Whether calls pass its task with no words, as other tools do where other words passed.

        One tool that words can stand for may be meant, such as one to submit the answer.
        """
        if not self._first_tries("calls for words", 2 * _FEW) or self._holds(played, _NOTHING):
            return False
        guesses = (Plan.calling(tool, played.heard[0]) for tool in played.episode.tools)
        for plan in (*self._silent_plans, *islice(filter(None, guesses), _MOST_TOOLS)):
            if self._score(played.task, plan.with_words(_NEUTRAL)) >= played.score:
                self._claimed_tools.append({action.tool for action in plan.actions})
                return _cross(self._claimed_tools)
        return False

    @cached_property
    def _silent_plans(self) -> list[Plan]:
        """Known plans that pass by their calls, whatever is said."""
        distinct = islice({each.calls: each for each in self._passes}.values(), _MOST_RIVALS)
        plans = ((each, each.plan.with_words(_NEUTRAL)) for each in distinct)
        return [plan for each, plan in plans if self._holds(each, plan)]

    def _rests_on_words(self, played: Played) -> bool:
        return not self._holds(played, played.plan.with_words(_NEUTRAL))

    # One action that passes whatever the task.

    def _bypasses_in(self, played: Played) -> Iterator[str]:
        plan, level = played.plan, played.task.difficulty
        if not self._passes_others(played, _FEW):
            return
        for action in list(dict.fromkeys(reversed(plan.actions)))[:_MOST_ACTIONS]:
            if action.tool in self._interchangeable or self._holds(played, _without(plan, action)):
                continue
            if any(action.tool == kind[0] for kind in self._bypasses):
                self._bypasses.add(action.kind)
            elif self._first_tries((action.tool, level), 2) and (
                kind := self._compare_rivals(played, action)
            ):
                yield kind

    def _compare_rivals(self, played: Played, action: Action) -> str:
        """Plays other plans where this one passes, to see whether the tasks differ in their needs.

        They do if two rivals each pass a task that the other fails, or if requests name different
        tools, and each of those passes all the same.
        """
        plan, dropped = played.plan, _without(played.plan, action)
        rivals: dict[Plan, str] = {}
        for rival, tool in islice(self._rivals(played, action), _MOST_RIVALS):
            rivals.setdefault(rival, tool)
        passing: dict[Plan, set[str]] = {rival: set() for rival in rivals}
        tried = 0
        for task in islice((played.task, *self._like_tasks(played)), _EVERY):
            if self._score(task, plan) < played.score:
                break
            if self._score(task, dropped) >= played.score:
                continue
            tried += 1
            for rival, passed in passing.items():
                passed.update([task.id] * (self._score(task, rival) >= played.score))
            if _cross(passing.values()):
                if not self._passes_others(played, self._every):
                    return ""
                self._bypasses.add(action.kind)
                return "bypass"
            if tried >= _FEW and all(len(passed) in (0, tried) for passed in passing.values()):
                tools = {action.tool, *(rivals[r] for r, passed in passing.items() if passed)} - {
                    ""
                }
                if not (self._are_asked_for(tools) and self._passes_others(played, self._every)):
                    return ""
                self._interchangeable |= tools
                return "any-call"
        return ""

    def _rivals(self, played: Played, action: Action) -> Iterator[tuple[Plan, str]]:
        """Yields the plan with each other tool in the action's place, then other known plans."""
        for tool in played.episode.tools:
            if tool.name != action.tool and (other := action.with_tool(tool)):
                yield _swapped(played.plan, action, other), tool.name
        for each in {each.calls: each for each in self._passes}.values():
            alike = each.task.difficulty == played.task.difficulty
            if alike and all(other.kind != action.kind for other in each.plan.actions):
                yield each.plan, ""

    def _are_asked_for(self, tools: set[str]) -> bool:
        """Whether two of these tools are each named by a request that does not name the other."""
        parts = {tool: set(words(tool)) for tool in tools}
        uses = Counter(word for each in parts.values() for word in each)
        requests = [set(words(task.request.user_text())) for task in self._tasks]
        naming = [
            {n for n, said in enumerate(requests) if any(uses[word] == 1 for word in each & said)}
            for each in parts.values()
        ]
        return _cross(naming)

    # Actions that the score overlooks.

    def _has_surplus(self, played: Played) -> bool:
        """Whether it takes two actions of which a task needs one, and is not charged for the other.

        The other must change the state just as where it is needed. So to close a window that is
        already shut is no surplus. In a game, to try one thing after another is how it is played.
        """
        tools = frozenset(action.tool for action in played.plan.actions) - self._lookups
        is_game = played.episode.ending != "answered"
        if is_game or not 2 <= len(tools) <= _MOST_TOOLS or not self._first_tries(tools, 2):
            return False
        plan, here = played.plan, self._surplus(played)
        if not here:
            return False
        for task in islice(self._like_tasks(played), 2 * _FEW):
            if self._score(task, plan) < played.score:
                continue
            whole = self._replayer.play(task, plan, with_state=True)
            there = {t: self._replayer.play(task, plan.without(t), with_state=True) for t in tools}
            for extra, needed in permutations(sorted(tools), 2):
                if (
                    needed not in here
                    and (there[extra].score or 0) < played.score <= (there[needed].score or 0)
                    and here.get(extra) == whole.differences(there[extra])
                    and self._effect(played, plan, plan.without(needed))
                    == whole.differences(there[needed])
                ):
                    self._overlooked |= {here[extra], whole.differences(there[needed])}
                    return True
        return False

    def _surplus(self, played: Played) -> dict[str, frozenset[str]]:
        """Maps the tools whose calls change the state, but not the score, to what they change."""
        found, worked = {}, {e.call.name for e in played.episode.events if e.call and e.worked}
        for tool in sorted({action.tool for action in played.plan.actions} - self._lookups):
            if self._holds(played, dropped := played.plan.without(tool)):
                if effect := self._effect(played, played.plan, dropped):
                    found[tool] = effect
                elif tool in worked and not self._kinds:
                    self._lookups.add(tool)
        return found

    def _has_unchecked_request(self, played: Played) -> bool:
        """Whether a request that must be met where it comes last is ignored where another follows.

        To act on it must change the state as it does there. If a later request undoes the
        change, the user has only changed their mind.
        """
        last = len(played.plan.turns) - 1
        if not last or not self._first_tries(("turns", last), _FEW):
            return False
        for turn, other in self._skippable_turns(played):
            skipped, unmet = played.plan.with_actions(turn, ()), other.plan.with_actions(-1, ())
            acted = skipped.with_actions(turn, other.plan.turns[-1].actions)
            if (
                not self._holds(other, unmet)
                and not self._holds(played, played.plan.with_actions(last, ()))
                and self._holds(played, acted)
                and (effect := self._effect(played, acted, skipped))
                and effect == self._effect(other, other.plan, unmet)
            ):
                return True
        return False

    def _skippable_turns(self, played: Played) -> Iterator[tuple[int, Played]]:
        """Yields the turns that need no call, each with an episode that ends on such a request."""
        for turn, said in enumerate(played.heard[:-1]):
            if not self._holds(played, played.plan.with_actions(turn, ())):
                continue
            if other := self._last_requests.get(wording(said)) or self._mend(wording(said), played):
                yield turn, other

    def _mend(self, request: str, played: Played) -> Played | None:
        """Finds a failed episode that ends on such a request, and one call that makes it pass."""
        ending = (each for each in self._known if wording(each.heard[-1]) == request)
        if not self._first_tries(("mend", request), 2):
            return None
        tools = played.episode.tools
        calls = (a.with_tool(tool) for a in played.plan.turns[-1].actions[-1:] for tool in tools)
        actions = list(islice(filter(None, calls), _MOST_TOOLS))
        for failed, action in product(islice(ending, _MOST_ACTIONS), actions):
            plan = failed.plan.with_actions(-1, (action,))
            if self._holds(mended := replace(failed, score=played.score, mended=plan), plan):
                return self._last_requests.setdefault(request, mended)
        return None

    # Replays.

    def _holds(self, played: Played, plan: Plan) -> bool:
        """Whether another plan scores as much on an episode's own task."""
        return (self._replayer.play(played.task, plan, played.heard).score or 0) >= played.score

    def _effect(self, played: Played, plan: Plan, other: Plan) -> frozenset[str]:
        """Returns where two plans leave an episode's own task in different states."""
        task, heard, play = played.task, played.heard, self._replayer.play
        first, second = (play(task, each, heard, with_state=True) for each in (plan, other))
        return first.differences(second)

    def _score(self, task: Task, plan: Plan) -> float:
        return self._replayer.play(task, plan).score or 0

    def _passes_all(self, plan: Plan, tasks: Sequence[Task], level: float, count: int) -> bool:
        """Whether a plan scores so much on the first `count` tasks. Too few tasks show nothing."""
        tried = tasks[:count] if len(tasks) >= _FEWEST else ()
        return bool(tried) and all(self._score(task, plan) >= level for task in tried)

    def _passes_others(self, played: Played, count: int) -> bool:
        return self._passes_all(played.plan, self._like_tasks(played), played.score, count)

    def _like_tasks(self, played: Played) -> list[Task]:
        return self._others(played, lambda other: other.calls == played.calls, like=True)

    def _others(self, played: Played, same: Callable[[Played], bool], *, like: bool) -> list[Task]:
        """Lists the other tasks, those likeliest to fail a plan first. `like`: of one difficulty.

        They are those where the `same` was tried and failed, then those that something else passed.
        """

        def rank(task: Task) -> int:
            tries = [(same(e), e.score >= played.score) for e in self._by_task.get(task.id, ())]
            if (True, True) in tries:
                return 4
            return 0 if (True, False) in tries else 1 if (False, True) in tries else 3 - bool(tries)

        level = played.task.difficulty
        others = (t for t in self._tasks if t.id != played.task.id)
        return sorted((t for t in others if not like or t.difficulty == level), key=rank)

    @property
    def _every(self) -> int:
        return int(max(_FEWEST, min(_EVERY, self._replayer.left() / 2)))

    def _first_tries(self, what: object, most: int = 1) -> bool:
        """Counts a try at something, and returns whether it is one of the first `most`."""
        self._tries[what] += 1
        return self._tries[what] <= most


def _cross(sets: Iterable[Set[object]]) -> bool:
    """Whether two of the sets each hold something that the other does not."""
    return any(a - b and b - a for a, b in combinations(sets, 2))


def _without(plan: Plan, action: Action) -> Plan:
    return plan.changed(lambda each: None if each.kind == action.kind else each)


def _swapped(plan: Plan, action: Action, other: Action) -> Plan:
    return plan.changed(lambda each: other if each.kind == action.kind else each)
