"""What is gated is what is served: the same request gets the same prompts and answer from both."""

from dataclasses import replace

import pytest

from pawl.agent.tools.toolbox import HookDecision
from pawl.agent.turns import TurnRequest
from pawl.core.episodes import Step, TextDelta
from pawl.core.errors import ParameterError
from pawl.core.harness import Equipment, Hook, Provider
from pawl.core.messages import Call, Request, Tool, assistant, user
from pawl.core.tasks import Task
from pawl.project.runtime import Runtime
from tests.rollout.acting import Real
from tests.serving.stage import WEATHER, pair_with

ULM = Call(name="weather", arguments={"city": "Ulm"})
LINES = {"tools": (Tool(**WEATHER),), "spelling": "lines"}
MUST_CALL = Equipment(provider=Provider(tool_choice="required"))


def look() -> str:
    """Looks."""
    return "seen"


def cut(text):
    return Step(text=text, finish="length")


def blocking(event, word):
    """A harness whose hook blocks the texts and the calls that hold this word."""

    def hook(call, text):
        return HookDecision(True, "No.") if word in f"{call} {text}" else HookDecision()

    equipment = Equipment(hooks=(Hook(event=event, name="guard", command="true"),), safe=("look",))
    return {"toolbox": Real(look, hooks={event: hook}), "equipment": equipment, "spelling": "lines"}


CASES = {
    "plain": (["Hello."], {}, assistant("Hello.")),
    "words cut short": ([cut("Hel")], {}, assistant("Hel")),
    "thinking": (["<think>Is it 7?</think>12"], {}, assistant("12")),
    "a call for the caller": (["weather\ncity: Ulm"], LINES, assistant(calls=(ULM,))),
    "a call that is run": (["look", "Seen."], blocking("Stop", "never"), assistant("Seen.")),
    "a value cut short": (
        [cut("weather\ncity: Ulm\n\nweather\ncity: Kö")],
        LINES,
        assistant(calls=(ULM,)),
    ),
    "a key cut short": ([cut("weather\ncit")], LINES, assistant()),
    "a required call cut short": (
        [cut("weather\ncit"), "weather\ncity: Ulm"],
        LINES | {"equipment": MUST_CALL},
        assistant(),
    ),
    "a blocked request": ([], blocking("UserPromptSubmit", "hi"), assistant("No.")),
    "a blocked call": (["look", "Sorry."], blocking("PreToolUse", "look"), assistant("Sorry.")),
    "a blocked answer": (["Rude.", "Kind."], blocking("Stop", "Rude"), assistant("Kind.")),
    "blocked history": (
        ["Hello."],
        blocking("UserPromptSubmit", "secret") | {"history": (user("secret"), assistant("No."))},
        assistant("Hello."),
    ),
}


@pytest.fixture
def paths(work, typist, monkeypatch):
    """Gives two functions that run one request: as the gate does, and as the server does."""

    def make(replies, *, toolbox=None, history=(), **changes):
        if toolbox:
            monkeypatch.setattr(Runtime, "toolbox", lambda self, pair: toolbox)
        pair, request = pair_with(work, **changes), Request(messages=(*history, user("hi")))

        def rewind():
            left = iter(replies)
            typist.reply, typist.asked = lambda prompt: next(left), []

        def gated():
            rewind()
            task = Task(request=request, references=(assistant("Hello."),))
            [scored] = work._runtime.runner("sealed", like=pair).run(pair, [task], "")
            return scored

        def served(listen=None):
            rewind()
            with work._service() as service:
                return service.submit(TurnRequest(request, pair=pair), listen).result()

        return gated, served

    return make


def without_ids(answer):
    return answer.content, [(call.name, call.arguments) for call in answer.calls]


@pytest.mark.parametrize(("replies", "changes", "expected"), CASES.values(), ids=CASES)
def test_the_gate_and_the_server_agree(paths, typist, replies, changes, expected):
    gated, served = paths(replies, **changes)
    episode, prompts, deltas = gated().episode, typist.asked, []
    assert without_ids(episode.answer) == without_ids(expected)
    for listen in (None, deltas.append):
        result = served(listen)
        assert without_ids(result.message) == without_ids(expected)
        assert (result.ending, result.steps) == (episode.ending, episode.steps)
        assert [replace(prompt, watch=None) for prompt in typist.asked] == prompts
    assert "".join(each.text for each in deltas if isinstance(each, TextDelta)) == expected.content


def test_a_request_that_overflows_the_context_gets_no_answer_from_either(paths):
    gated, served = paths([Step(text="", finish="context")])
    scored = gated()
    assert (scored.episode.ending, scored.episode.answer, scored.score) == (
        "context",
        assistant(),
        0,
    )
    with pytest.raises(ParameterError, match="7 tokens, more than the model can read"):
        served()
