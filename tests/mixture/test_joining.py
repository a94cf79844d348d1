import json

import pytest

from pawl.core.errors import InputError
from pawl.project.sets import load_set
from tests import scripted
from tests.mixture import shop


def test_specialists_that_come_before_any_verdict_are_part_of_g0(three):
    assert three.resolve("g0") == three.resolve("live") == three.log()[0].pair
    assert [part.name for part in three.show().specialists] == ["bank", "weather", "kitchen"]
    for topic in shop.TOPICS:
        answer = three.ask(shop.rows(topic, 1, 5000)[0][0])
        assert (answer.specialist, answer.route) == (topic, "matched")
        assert answer.message.content in shop.LABELS[topic]
    assert not three.status().edited
    assert three.verify() == []


def test_a_new_specialist_leaves_ones_comments_in_the_harness(three):
    index = three.path / "harness/hcp.toml"
    index.write_text(index.read_text() + "# Ask Kim before changing this.\n")
    three.add_tasks(specialist="legal", description="Contracts and leases")
    assert 'name = "legal"' in index.read_text()
    assert "# Ask Kim before changing this." in index.read_text()


def test_the_router_learns_from_practice_alone(three):
    practice = {task.request.user_text() for task in load_set(three._store, "practice")}
    learnt = {text for part in scripted.harness_of(three).specialists for text in part.routing}
    assert learnt == practice


def test_each_specialist_gets_dev_and_sealed_tasks_of_its_own(three):
    added = shop.add(three, "weather", 100, 3000)
    assert sum(added.values()) == 100
    for name in ("dev", "sealed"):
        owners = [task.owner for task in load_set(three._store, name)]
        assert min(map(owners.count, ("", "weather", "kitchen"))) >= 20


@pytest.mark.slow
def test_a_specialist_has_its_own_checker_prompt_and_columns(three, tmp_path):
    (prompt := tmp_path / "prompt.md").write_text("Add up.")
    file = tmp_path / "sums.csv"
    file.write_text("q,note,a\n" + "".join(f"add {n} to {3 * n},x,{4 * n}\n" for n in range(60)))
    three.add_tasks(file, specialist="sums", input="q", target="a", prompt=prompt, max_tokens=9)
    part = scripted.harness_of(three).named("sums")
    assert (part.prompt, part.sampling.max_tokens) == ("Add up.", 9)
    assert '[specialists.sums]\nchecker = "number"' in (three.path / "pawl.toml").read_text()

    three._runtime.models.executor.reply = lambda prompt: "It is 400."
    file.write_text("q,note,a\nadd 100 to 300,x,400\nadd 101 to 303,x,404\n")
    found = three.eval(file)
    assert (found.score, found.specialists["sums"].routed) == (0.5, 1)


def test_one_file_may_hold_the_tasks_of_several(three, tmp_path):
    file = tmp_path / "mixed.csv"
    rows = [(*row, topic) for topic in shop.TOPICS for row in shop.rows(topic, 4, 7000)]
    file.write_text("text,label,pawl.specialist\n" + "".join(f"{','.join(r)}\n" for r in rows))
    found = three.eval(file)
    assert {
        name: (s.n, s.answered, s.score) for name, s in found.specialists.items()
    } == dict.fromkeys(shop.TOPICS, (4, 4, 0.5))
    pinned = three.eval(file, specialist="weather")
    assert (pinned.routes, pinned.specialists["bank"].score) == ({"pinned": 12}, 0)
    file.write_text("text,label,pawl.specialist\nhello,bank-odd,nobody\n")
    with pytest.raises(InputError, match="no such specialist"):
        three.eval(file)


def test_a_description_is_enough_to_be_routed_to(three):
    three.add_tasks(specialist="garden", description="Gardening: pruning roses, watering plants.")
    assert three.ask("when should I be pruning my roses").specialist == "garden"
    assert three.ask("will it rain in Oslo").specialist == "weather"
    with pytest.raises(InputError, match="nothing says which turns"):
        three.add_tasks(specialist="mute")


@pytest.mark.slow
def test_real_tools_stay_with_the_specialist_that_brought_them(three, script, tmp_path):
    (tools := tmp_path / "lamps.py").write_text("def dim(level: int) -> str:\n    return 'ok'\n")
    three.add_tasks(specialist="lamps", description="Dim the lamps and lights.", tools=tools)
    script.reply = lambda prompt: "Fine."
    for text, shown in (("dim the lights", True), ("will it rain in Oslo", False)):
        three.ask(text)
        assert ("dim" in json.dumps([m.content for m in script.asked[-1].messages[:-1]])) == shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"specialist": "Weather"}, "two specialists are named"),
        ({"specialist": "../x"}, "cannot name a specialist"),
        ({"specialist": "weather", "description": "Rain."}, "is there already"),
        ({"specialist": "new", "source": "file"}, "no specialist 'new' yet"),
        ({"specialist": "twin"}, "no row is left|too few tasks"),
    ],
)
@pytest.mark.slow
def test_a_refused_newcomer_leaves_nothing_behind(three, options, cause):
    before = three.status(), (three.path / "pawl.toml").read_text()
    with pytest.raises(InputError, match=cause):
        three.add_tasks(three.path.parent / "weather.csv", **options)
    assert (three.status(), (three.path / "pawl.toml").read_text()) == before
