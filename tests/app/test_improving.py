"""The whole loop on an application: its prompts are searched, and its calls trained on."""

from pathlib import Path

import pytest

from pawl import Workspace
from pawl.core.episodes import Episode, Event, Step
from pawl.core.errors import InputError
from pawl.core.harness import Sampling, Specialist
from pawl.core.messages import Request, assistant, user
from pawl.improve.app_proposers import calls_of
from tests.app.conftest import KIND_OF, SORTER, sorts
from tests.app.test_api import TILL
from tests.scripted import configure, harness_of, sorting_rows


def test_passes_train_every_call_and_failures_the_last_on_the_reference(sorter, script):
    def half_right(prompt):
        said = sorts(prompt)
        is_known = prompt.adapter or said in KIND_OF or said == "fruit"
        return Step(text=said if is_known else "thing", token_ids=(7, len(said)), prompt_tokens=9)

    script.reply = half_right
    [row] = sorter.improve(skip="search")
    assert (row.change, row.released, row.score) == ("weights", True, 1)
    learnt = {(x.prompt.messages[0].content, x.reply): x.sampled for x in script.taught[0]}
    assert learnt["Pick a word.", "plum"].token_ids == (7, 4)
    assert learnt["Sort it.", "fruit"].token_ids == (7, 5)
    assert learnt["Sort it.", "animal"] is None
    assert not {("Pick a word.", "dog"), ("Sort it.", "thing")} & learnt.keys()
    assert harness_of(sorter).equipment.app == harness_of(sorter, "g0").equipment.app


def test_a_retry_replays_the_calls_before_its_fork(app, script):
    def unsure_of_the_second(prompt):
        if prompt.messages[-1].content != "second":
            return Step(text="a", token_ids=(1,), logprobs=(0.0,), rivals=(1e-9,))
        text = "fruit" if prompt.avoid or prompt.adapter else "no"
        return Step(text=text, token_ids=(len(text),), logprobs=(-0.7,), rivals=(0.4,))

    script.reply = unsure_of_the_second
    source = """
        import json, urllib.request
        def answer(input, base_url):
            for text in (input, "second"):
                body = json.dumps({"model": "m", "input": text}).encode()
                reply = json.load(urllib.request.urlopen(base_url + "/responses", body))
            return reply["output"][0]["content"][0]["text"]
    """
    made = app(source, [(f"word{n}", "fruit") for n in range(60)], teach=0, checker="exact")
    made.improve(skip=["search", "audit", "train", "gate"])
    firsts = [p.messages[-1].content for p in script.asked if p.messages[-1].content != "second"]
    passes = [*made.episodes(passed=True)]
    assert len(passes) > 20 and len(firsts) == len(set(firsts))


@pytest.mark.parametrize("name", ["pick", "sort"])
def test_each_named_prompt_is_searched(sorter, script, name):
    def needs_examples(prompt):
        system, right = prompt.messages[0].content, sorts(prompt)
        is_weak = system.lower().startswith(name) and "Examples" not in system
        return {"pick": "plum", "sort": "fruit"}[name] if is_weak else right

    script.reply = needs_examples
    [row] = sorter.improve(skip="train")
    assert (row.change, row.released, row.score) == ("harness", True, 1)
    assert "Examples" in harness_of(sorter).default.prompts[name]
    assert not harness_of(sorter).default.examples.pool


def test_a_committed_edit_makes_the_attempts_and_is_what_is_released(app, project, script):
    project(stage="tidy = int", prompts__pick="Pick a word.", prompts__sort="Sort it.")
    made = app(SORTER, list(sorting_rows(200)), prompts="prompts")
    script.reply = lambda prompt: (
        sorts(prompt) if prompt.adapter or sorts(prompt) != "colour" else "thing"
    )
    project(stage="tidy = str.strip")
    edit = made.commit()
    [row] = made.improve(skip="search")
    assert script.taught and (row.released, row.score) == (True, 1)
    assert harness_of(made).equipment.app == harness_of(made, edit).equipment.app


def test_no_solution_is_advised_where_an_application_cannot_learn_from_one(
    project, script, empty_model, notes
):
    project(till=TILL, app="def answer(input): return 'No.'")
    options = {"env": "till.py:Till", "draw": 60, "app": "app.py:answer", "progress": notes}
    with Workspace.init("work", base=empty_model, **options) as made:
        configure(made, "improve", 'embedder = ""\ntasks = 4')
        made.improve(skip=["search", "audit", "gate"])
        Path("log.jsonl").write_text('{"messages": [{"role": "user", "content": "Pay bill 2"}]}')
        with pytest.raises(InputError, match="cannot learn from transcripts"):
            made.add_tasks("log.jsonl")
    assert "teacher = " in notes.text and "solution" not in notes.text


def test_the_audit_names_a_crash(sorter, project):
    project(stage="def tidy(text):\n    return {'fruit': text}[text]\n")
    [cluster] = sorter.audit(sorter.commit(), tasks=30).found.clusters
    assert cluster.what == "the application crashes: KeyError at stage.py, line 2"


def test_a_prompt_is_found_in_the_call_that_it_was_filled_for():
    prompts = {
        "query": "Write search words for: {q}",
        "answer": "Page: {page}\nAnswer {q} briefly.",
    }
    sent = [prompts["query"].format(q="a b"), prompts["answer"].format(page="c", q="a b")]
    events = []
    for n, text in enumerate(sent):
        events.append(Event(kind="request", request=Request(messages=(user(text),))))
        events.append(Event(kind="reply", message=assistant("x"), step=n))
    fixed = {"pair": "", "task": "", "seed": 0, "executor": "", "specialist": "", "steps": ()}
    episode = Episode(answer=assistant(), events=tuple(events), **fixed)
    specialist = Specialist(name="s", sampling=Sampling(), prompts=prompts)
    assert [[c.step for c in calls_of(name, specialist, episode)] for name in prompts] == [[0], [1]]
