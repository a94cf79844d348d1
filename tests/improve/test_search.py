"""The proposers in code, and the race."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from pawl.core.episodes import Episode, Event, Step
from pawl.core.executors import Capabilities
from pawl.core.harness import Constraint, Examples, Sampling, Specialist
from pawl.core.messages import Call, Request, Tool, assistant, user
from pawl.core.tasks import Task
from pawl.improve import example_pool, proposers
from pawl.improve.budget import UNLIMITED, Budget, Deadline
from pawl.improve.gate_cost import SealedInfo
from pawl.improve.halving import successive_halving
from pawl.improve.proposals import AttemptedTask, ProposalContext
from pawl.improve.proposers import propose_skills
from pawl.improve.records import Attempt, Audited, Measured
from pawl.improve.training_harness import for_first_weights, for_training

NEVER = Deadline(lambda: 0, UNLIMITED)
TEXT = {"type": "string"}
TOOLS = tuple(
    Tool(name=name, parameters={"properties": {"city": TEXT, "day": TEXT}})
    for name in ("weather", "book", "unused")
)


def calling(name, **arguments):
    return assistant(calls=(Call(name=name, arguments=arguments),))


def task(said, right):
    return Task(request=Request(messages=(user(said),)), references=(right,))


def attempt(answer, *way, finish="stop", passed=False):
    events = tuple(Event(kind="call", call=Call(name=name, arguments={})) for name in way)
    names = dict.fromkeys(("pair", "task", "executor", "specialist"), "")
    steps = (Step(text="", finish=finish),)
    episode = Episode(**names, seed=0, steps=steps, answer=answer, events=events)
    return Attempt(episode=episode, score=passed, passed=passed)


def propose(proposer, failures=(), worked=(), successes=(), **parts):
    parts = {"tools": TOOLS, "constraint": Constraint(kind="tools"), "spelling": "lines"} | parts
    now = Specialist(name="main", sampling=Sampling(temperature=0, max_tokens=20), **parts)
    cases = [AttemptedTask(asked, first, asked.references[0]) for asked, first in failures]
    return dict(
        proposer(
            ProposalContext(
                now, Capabilities(), worked, Examples(), cases, successes, Audited(), NEVER
            )
        )
    )


def forecasts(count):
    return [task(f"rain in town{n}", calling("weather", city=f"town{n}")) for n in range(count)]


def test_each_common_fault_brings_its_own_mend_and_no_other():
    def faults(first):
        failures = [(each, first) for each in forecasts(5)]
        return {
            *propose(proposers.propose_prompts, failures),
            *propose(proposers.propose_sampling, failures),
        }

    assert faults(attempt(calling("weather", city="x"))) == set()
    assert faults(attempt(assistant("Sure!"))) == {"a prompt to call a tool"}
    assert faults(attempt(calling("weather", city="x", day="y"), finish="length")) == {
        "a prompt against invented arguments",
        "room for longer replies",
    }


def test_thinking_is_proposed_only_where_the_model_can_think():
    def limits(kind, limit, used=0):
        first = attempt(assistant("no"))
        steps = (Step(text="no", thinking_tokens=used),)
        first = first.model_copy(
            update={"episode": first.episode.model_copy(update={"steps": steps})}
        )

        def proposer(context):
            return proposers.propose_thinking(replace(context, dialect=Capabilities(thinking=kind)))

        found = propose(proposer, [(each, first) for each in forecasts(5)], thinking_tokens=limit)
        return [specialist.thinking_tokens for specialist in found.values()]

    assert limits("none", None) == []
    assert limits("optional", None) == limits("always", 0) == [1024]
    assert limits("always", None, used=200) == [0]
    assert limits("optional", 256, used=259) == [1024, 0]


def test_a_tool_is_withdrawn_only_if_it_misleads_and_many_answers_never_needed_it():
    name, misled = "only the tools that a right answer has used", attempt(calling("unused"))
    failures = [(each, misled) for each in forecasts(5)]
    assert name not in propose(proposers.propose_tool_listing, failures, forecasts(20))
    assert name not in propose(proposers.propose_tool_listing, (), forecasts(60))
    assert propose(proposers.propose_tool_listing, failures, forecasts(60))[name].tools == TOOLS[:1]


def test_a_skill_shows_a_mended_failure_and_holds_no_personal_data():
    private = task("rain near a.b@example.org", calling("weather", city="near"))
    failures = [(each, attempt(calling("book"))) for each in [private, *forecasts(3)]]
    [proposal] = propose(propose_skills, failures).values()
    [skill] = proposal.skills.library
    assert '"rain in town0" is:\nweather\ncity: town0' in skill.body and "rain" in skill.description
    assert "example" not in repr(skill) and proposal.skills.loading == "selected"
    lab = SimpleNamespace(embedder=lambda: None)
    assert [e.input for e in example_pool.gather(lab, [private, *forecasts(1)], NEVER).pool] == [
        "rain in town0"
    ]


def test_arguments_never_seen_are_quoted_only_where_very_many_others_are():
    now = Specialist(
        name="m", tools=TOOLS[:1], constraint=Constraint(kind="tools"), sampling=Sampling()
    )
    assert for_training(now, forecasts(10), Capabilities()).constraint.quoted == ("weather.city",)
    assert "weather.day" in for_training(now, forecasts(100), Capabilities()).constraint.quoted


class Course:
    """Dev, on which a pair named (n, tokens) gets all but every nth task right."""

    width = 1

    def __init__(self):
        self.run_by = Counter()

    def ahead(self, pairs, count):
        pass

    def __len__(self):
        return 256

    def measure(self, pair, count, doing):
        self.run_by[pair], (misses, tokens) = count, map(int, pair.split())
        scores = tuple(float(n % misses > 0) for n in range(count))
        return Measured(pair=pair, scores=scores, seconds=1, tokens=tokens)


def test_poor_candidates_cost_little_and_the_cheaper_of_two_equals_wins():
    dev, allowance = (
        Course(),
        Budget(UNLIMITED, "seconds", NEVER, NEVER, SealedInfo(99, 9, 0.05)),
    )
    choice = successive_halving(
        dev, {pair: pair for pair in ("1 10", "8 500", "8 100", "2 10")}, NEVER, allowance
    )
    assert choice.winner.pair == "8 100"
    assert dev.run_by == {"1 10": 16, "2 10": 16, "8 500": 256, "8 100": 256}


def test_an_agents_costly_proposal_is_found_out_before_it_overruns_the_budget():
    class Episodes(Course):
        def measure(self, pair, count, doing):
            measured = super().measure(pair, max(count, self.run_by[pair]), doing)
            return measured.model_copy(update={"scores": measured.scores[:count], "steps": 3})

        def spent(self):
            return sum(tasks * int(pair.split()[1]) for pair, tasks in self.run_by.items())

    dev = Episodes()
    deadline = Deadline(dev.spent, 30_000, pace=200)
    allowance = Budget(30_000, "tokens", deadline, NEVER, SealedInfo())
    successive_halving(dev, {pair: pair for pair in ("1 200", "2 8000")}, deadline, allowance, 1)
    assert dev.run_by["2 8000"] > 0 and dev.spent() <= 30_000


def test_first_weights_put_values_first_only_where_every_free_text_is_quoted():
    now = Specialist(
        name="m", tools=TOOLS[:1], constraint=Constraint(kind="tools"), sampling=Sampling()
    )
    some, every = (for_training(now, forecasts(n), Capabilities()) for n in (10, 100))
    assert for_first_weights(some).spelling == "lines"
    assert (first := for_first_weights(every)).spelling == "spans"
    assert for_training(first, forecasts(100), Capabilities()).spelling == "spans"
    native = every.model_copy(update={"spelling": "native"})
    assert for_first_weights(native) == native
