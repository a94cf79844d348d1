"""Examples, training, the search and the gate's checks, under a template."""

import pytest

from pawl.agent.agent import Agent
from pawl.core.episodes import Episode
from pawl.core.executors import Capabilities
from pawl.core.harness import Examples, Harness, Sampling, Specialist
from pawl.core.messages import Call, Request, assistant, user
from pawl.core.tasks import Task
from pawl.gate.leaks import leaked
from pawl.harness.hcp.storage import dump_hcp, load_hcp
from pawl.harness.hcp.templates import pasteable, with_template
from pawl.improve.example_pool import can_be_shown, example
from pawl.improve.synthetic import reworded
from pawl.project.sets import NAMES, load_set
from pawl.tasks.grounding import ungrounded
from tests.prompt_templates.rag import RAG, rows
from tests.scripted import harness_of


def templated(text, **more):
    blank = Specialist(name="a", sampling=Sampling(), template_input="question", **more)
    return with_template(blank, text, "template.md")


def task(question, context, answer="1"):
    request = Request(messages=(user(question),), variables={"context": context})
    return Task(request=request, references=(assistant(answer),))


def harness(specialist):
    return Harness(model="m", specialists=(specialist,))


def showing(*tasks):
    return {"examples": Examples(pool=tuple(map(example, tasks)), shown=1)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{context}} {{question}}", ["Old. How many?", "7", "New. How much?"]),
        ("Use {{context}}", ["Use New.", "context: Old.\n\nHow many?", "7", "How much?"]),
    ],
)
def test_an_example_is_shown_with_its_own_variables_in_serving_and_training(text, expected):
    stored = load_hcp(dump_hcp(harness(templated(text, **showing(task("How many?", "Old.", "7"))))))
    agent, asked = Agent(stored.default, None, Capabilities(), None), task("How much?", "New.")
    [served] = agent.prompts([asked.request], [0])
    [trained] = agent.training_examples(asked.request, asked.references)
    assert [message.content for message in served.messages] == expected
    assert trained.prompt.messages == served.messages


def test_an_example_with_personal_data_in_a_variable_is_never_shown():
    assert can_be_shown(task("Who?", "Nobody."))
    assert not can_be_shown(task("Who?", "Write to ann@corp.example."))


def test_a_reworded_task_keeps_its_variables():
    assert reworded(task("Who?", "C."), "Which?").request.variables == {"context": "C."}


def test_a_line_that_is_added_as_a_prompt_is_in_what_is_pasted():
    name, text = pasteable(templated("Use {{context}}", prompt="No {{x}}."))
    back = with_template(templated(""), text, name)
    [sent] = Agent(back, None, Capabilities(), None).prompts([task("Q?", "C.").request], [0])
    assert sent.messages[0].content == "Use C.\n\nNo {{x}}."


def test_an_argument_from_a_variable_or_the_template_is_grounded():
    call = Call(name="refund", arguments={"order": 4821, "desk": "Lisbon", "sum": 977})
    episode = Episode.model_construct(specialist="a", answer=assistant(calls=(call,)))
    found = ungrounded(task("Refund it.", "Order 4821."), episode, harness(templated("Lisbon")))
    assert found == [(call, ["sum"])]


def test_a_leak_is_the_same_question_with_the_same_variables():
    question = "How many seats may a team on this plan have before it must pay for more of them?"
    sealed, practised = task(question, "The limit is 5.", "5"), task(question, "It is 9.", "9")

    def leaks(specialist, practice):
        return leaked([sealed], [], harness(specialist), lambda: practice)

    assert not leaks(templated(RAG, **showing(practised)), [practised])
    assert leaks(templated(RAG, **showing(sealed)), [practised]) == {sealed.id}
    assert leaks(templated(f"{question} 5\n{RAG}"), []) == {sealed.id}


@pytest.mark.slow
@pytest.mark.parametrize("pasteable", [True, False])
def test_a_generation_never_sends_braces_and_releases_a_template(make, server, pasteable):
    workspace = make(data=rows(150))
    workspace.improve(pasteable=pasteable)
    assert workspace.resolve("live") != workspace.resolve("g0")
    assert harness_of(workspace).default.template[-1].content.endswith(RAG)
    sent = [str(body["messages"]) for body in server.bodies]
    assert not [text for text in sent if "{{" in text or "Context: \\n" in text]
    assert workspace.verify() == []


@pytest.mark.slow
def test_erasing_a_variable_s_text_removes_its_task(make):
    data = rows(12)
    data[4]["context"] = "Ask Wendeline Quorn."
    workspace = make(data=data)
    workspace.erase("Wendeline Quorn")
    left = [task for name in NAMES for task in load_set(workspace._store, name)]
    assert len(left) == 11 and "Quorn" not in str(left)
    assert harness_of(workspace).default.template[0].content == RAG


def test_a_local_pair_is_exported_with_its_template_and_says_who_fills_it(
    make, tiny_model, tmp_path
):
    workspace = make(endpoint=None, model=None, base=tiny_model())
    lost = workspace.export("live", tmp_path / "out")
    assert lost == {"default": ["filling of its template (your program does that)"]}
    assert (tmp_path / "out" / "template.md").read_text() == f"{RAG}\n"
