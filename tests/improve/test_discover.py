"""Making tasks, filtering them, and choosing those at the edge."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.core.harness import Constraint
from pawl.core.messages import Call, Request, assistant, user
from pawl.core.tasks import Instance, Task
from pawl.improve import synthetic
from pawl.improve.discover import sample_frontier
from pawl.improve.experience import Experience
from pawl.improve.records import Discovered, SyntheticTask
from pawl.improve.synthetic import Augmenter, locate

TOOLS = Constraint(kind="tools")


def task(said, name="", answer="", **arguments):
    calls = (Call(name=name, arguments=arguments),) if name else ()
    return Task(request=Request(messages=(user(said),)), references=(assistant(answer, calls),))


def varied(tasks, kind, constraint=TOOLS):
    transformer = Augmenter(tasks, constraint, [kind], random.Random(0))
    made = filter(None, (transformer.vary(tasks[0]) for _ in range(300)))
    return {each.task.request.user_text(): each.task.references[0] for each in made}


def trip(city, seats):
    return task(f"Book {seats} seats to {city}.", "book", seats=seats, city=city)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(
        st.tuples(st.text("ab 1.é", min_size=1, max_size=4), st.integers(0, 12)),
        min_size=2,
        max_size=4,
    )
)
def test_a_task_with_new_values_has_the_answer_that_its_pattern_gives(trips):
    for said, answer in varied([trip(*each) for each in trips], "values").items():
        [call] = answer.calls
        assert said == trip(**call.arguments).request.user_text()


def test_new_values_come_from_the_same_argument_and_keep_their_type():
    made = varied(
        [trip("Oslo", 2), trip("Lima", 5), task("Rain in Rome?", "sky", city="Rome")], "values"
    )
    assert {said: answer.calls[0].arguments for said, answer in made.items()} == {
        "Book 2 seats to Lima.": {"seats": 2, "city": "Lima"},
        "Book 5 seats to Lima.": {"seats": 5, "city": "Lima"},
        "Book 5 seats to Oslo.": {"seats": 5, "city": "Oslo"},
    }


def test_values_in_a_json_answer_change_too():
    rows = [task(f"I am {name}", answer=f'{{"name": "{name}"}}') for name in ("Ab", "Cd")]
    assert varied(rows, "values")["I am Cd"].content == '{"name": "Cd"}'


@pytest.mark.parametrize(
    ("said", "arguments"),
    [
        ("6 out of 6", {"value": "6", "best": "6"}),
        ("the time in Oslo", {"city": "Oslo", "zone": "CET"}),
        ("pay 2.50", {"amount": 2}),
        ("in Oslofjord", {"city": "Oslo"}),
    ],
)
def test_a_value_with_no_single_place_is_never_changed(said, arguments):
    assert locate([Call(name="tool", arguments=arguments)], said) == []


def test_a_distractor_leaves_the_answer_and_is_never_put_before_a_label():
    made = varied([trip("Oslo", 2)], "distractor")
    assert set(map(repr, made.values())) == {repr(trip("Oslo", 2).references[0])}
    assert all("Book 2 seats to Oslo." in said and len(said) > 30 for said in made)
    assert not varied([task("Say hello", answer="Hello")], "distractor", Constraint(kind="labels"))


def test_requests_are_joined_only_where_the_harness_allows_two_calls():
    tasks = [trip("Oslo", 2), trip("Lima", 5), task("Rain in Rome?", "sky", city="Rome")]
    assert not varied(tasks, "joined")
    [(said, answer)] = varied(
        tasks, "joined", Constraint(kind="tools", parallel_calls=True)
    ).items()
    assert said == "Book 2 seats to Oslo. Rain in Rome?"
    assert [call.name for call in answer.calls] == ["book", "sky"]


def test_filters_turn_away_repeats_crowds_and_families_that_meet_dev():
    def made(said, origin="values", source="a"):
        return SyntheticTask(task=task(said), origin=origin, sources=(source,))

    offered = [
        made("please OPEN the door!"),
        *(made(f"shut window {n}") for n in range(10)),
        made("Shut window 1.", source="b"),
        made("dim lamp", "joined"),
        made("dim lamp 2", "joined"),
    ]
    dev = [task("dim the lamp")]
    kept = synthetic.filter_tasks(offered, [task("open door")], dev, {})
    assert kept.made == offered[1:9]
    assert not synthetic.filter_tasks(offered, [], dev, {"values 0": {dev[0].id}}).made
    assert kept.rejected == {
        "not new": 3,
        "too like the others": 2,
        "likely to repeat a held-out task": 1,
    }


@pytest.mark.parametrize(
    ("earlier", "now", "goes_on"),
    [
        (range(2), range(2, 4), True),
        (range(5), range(5), True),
        (range(3), range(3, 6), False),
        (range(0), range(6), False),
    ],
)
def test_a_family_ends_once_it_has_hit_clearly_too_many_distinct_dev_tasks(earlier, now, goes_on):
    dev = [task(f"open door {n}") for n in range(220)]

    def offer(places):
        said = [*(f"Open door {n}." for n in places), "shut window"]
        return [SyntheticTask(task=task(each), origin="values") for each in said]

    experience = Experience(SimpleNamespace(adopt=list), [])
    first = synthetic.filter_tasks(offer(earlier), [], dev, experience.met_on_dev)
    experience.add_tasks(Discovered(met_on_dev=first.met_on_dev))
    kept = synthetic.filter_tasks(offer(now), [], dev, experience.met_on_dev)
    assert kept.made == (offer([]) if goes_on else [])


def test_diversity_is_low_for_one_pattern():
    given = [task(" ".join(str(5 * n + k) for k in range(5))) for n in range(40)]
    assert synthetic.diversity(given, given, random.Random(0)) == 1
    narrow = [task(f"please do the thing {n}") for n in range(40)]
    assert synthetic.diversity(narrow, given, random.Random(0)) == 0.22


def test_tasks_like_those_solved_only_on_a_later_try_are_chosen_most():
    kinds = {"easy": "play song", "hard": "book table", "unsolved": "prove theorem"}
    tried = {f"{kind}{n}": kind for kind in kinds for n in range(12)}
    experience = SimpleNamespace(
        tries={name: SimpleNamespace(generation=1, outcome=kind) for name, kind in tried.items()},
        practice=SimpleNamespace(tasks={name: task(kinds[kind]) for name, kind in tried.items()}),
    )
    fresh = [task(f"{said} {n}", answer=kind) for kind, said in kinds.items() for n in range(200)]
    chosen = Counter(
        t.references[0].content
        for t in sample_frontier(fresh, 300, experience, random.Random(0))[:100]
    )
    assert chosen["hard"] > chosen["unsolved"] > chosen["easy"] > 0


def test_tasks_with_state_repeat_one_another_by_that_and_not_by_their_request():
    def drawn(seed, state):
        instance = Instance(environment="e", seed=seed, state=state)
        return task("Refund my lamp.").model_copy(update={"instance": instance})

    dev = [drawn(1, "dev"), *(task(f"Cancel order {n}.") for n in range(200))]
    states = ["new", "practice", "dev", "new", "other"]
    made = [SyntheticTask(task=drawn(4 * n, s), origin="generator") for n, s in enumerate(states)]
    kept = synthetic.filter_tasks(made, [drawn(400, "practice")], dev, {})
    assert kept.made == [made[0], made[4]]
    assert kept.met_on_dev == {"generator 0": (dev[0].id,)}
