import pytest

from pawl.core.executors import CallFormat, Dialect
from pawl.core.harness import Constraint, Example, Examples, Sampling, Specialist
from pawl.core.messages import Call, Message, Request, Tool, assistant, user
from pawl.core.tasks import Task
from pawl.harness.agent import Agent
from pawl.harness.first import cover, first_specialist

POOL = tuple(
    Example(input=text, answer=assistant(label))
    for text, label in [("red apple", "fruit"), ("big dog", "animal"), ("red dog", "animal")]
)
TOOL = Tool(name="ring", parameters={"properties": {"who": {"type": "string"}}})
RING = assistant(calls=(Call(name="ring", arguments={"who": "Mum"}),))


def agent(dialect=None, **fields):
    sampling = Sampling(temperature=0, top_p=1, max_tokens=9)
    return Agent(
        Specialist(name="a", sampling=sampling, **fields), None, dialect or Dialect(), None
    )


def prompt_of(made, *messages, tools=()):
    return made.prompts([Request(messages=messages, tools=tools)], [0])[0]


def task(text, answer):
    return Task(request=Request(messages=(user(text),)), references=(answer,))


def first(answers, checker):
    tasks = [task(str(n), answer) for n, answer in enumerate(answers)]
    return first_specialist("a", tasks, checker, prompt="", tools=(), schema=None)


def test_the_nearest_example_stands_last_and_a_callers_system_message_is_appended():
    made = agent(prompt="Mine.", examples=Examples(pool=POOL, shown=2))
    prompt = prompt_of(made, Message(role="system", content="Theirs."), user("a big dog"))
    contents = ["Mine.\n\nTheirs.", "red dog", "animal", "big dog", "animal", "a big dog"]
    assert [message.content for message in prompt.messages] == contents


def test_a_lesson_never_shows_its_own_answer():
    made = agent(examples=Examples(pool=POOL, shown=1))
    [lesson] = made.lessons(Request(messages=(user("red apple"),)), [assistant("fruit")])
    assert [m.content for m in lesson.prompt.messages] == ["red dog", "animal", "red apple"]


@pytest.mark.parametrize(
    ("text", "allowed"), [("an apple", '"fruit"'), ("unseen", '"animal" | "fruit"')]
)
def test_a_shortlist_follows_the_examples_vote(text, allowed):
    labels = Constraint(kind="labels", labels=("animal", "fruit"), shortlist=0.5)
    made = agent(examples=Examples(pool=POOL), constraint=labels)
    assert prompt_of(made, user(text)).grammar.endswith(f"LABEL: {allowed}")


def test_tools_go_to_a_template_that_knows_them_and_into_the_prompt_otherwise():
    history = (user("Call Mum"), RING, Message(role="tool", content="busy"))
    native = agent(Dialect(True, CallFormat("<", " ", ">", "><")), tools=(TOOL,))
    prompt = prompt_of(native, *history)
    assert (prompt.tools, prompt.messages) == ((TOOL,), history)
    prompt = prompt_of(agent(tools=(TOOL,), spelling="lines"), *history)
    assert not prompt.tools
    assert '"name": "ring"' in prompt.messages[0].content
    assert prompt.messages[2:] == (assistant("ring\nwho: Mum"), user("Tool result:\nbusy"))


def test_a_callers_own_tools_are_always_shown():
    prompt = prompt_of(agent(listing="none"), user("hi"), tools=(TOOL,))
    assert "ring(who)" in prompt.messages[0].content


def test_the_first_constraint_comes_from_the_references():
    assert first([assistant("b"), assistant("a")], "label").constraint.labels == ("a", "b")
    assert first([assistant("Some prose.")], "similarity").constraint.kind == "none"
    assert first([assistant('{"a": 1}'), assistant('{"a": 2, "b": "x"}')], "json").constraint == (
        Constraint(
            kind="json",
            json_schema={
                "type": "object",
                "properties": {"a": {"type": "integer"}, "b": {"type": "string"}},
                "required": ["a"],
                "additionalProperties": False,
            },
        )
    )
    calling = first([RING, assistant("Hello.")], "tool-call")
    assert [tool.name for tool in calling.tools] == ["ring"]
    assert calling.constraint == Constraint(kind="tools", allow_text=True)


def test_labels_from_added_tasks_widen_the_constraint():
    widened = cover(first([assistant("b")], "label"), [task("new", assistant("a"))])
    assert widened.constraint.labels == ("b", "a")
