"""Thinking on open models: its limit, the constraint after it, its place in history, training."""

import functools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pawl.agent.loop import AgentLoop, EpisodeOptions
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.core.episodes import Episode, Event, Step
from pawl.core.errors import InputError
from pawl.core.executors import Prompt, TrainingExample
from pawl.core.harness import THINKING_TOKENS, Sampling
from pawl.core.messages import Call, assistant, user
from pawl.engine.chat import ChatTokenizer
from pawl.engine.loss import row_of
from pawl.engine.thinking import ReplyMatcher, thought_in
from tests import families, templates, tiny
from tests.engine.test_dialects import ASKED, OSLO, agent_on, allows, chat_in
from tests.rollout.acting import Real

LABELS = 'start: "red" | "green"'
_QWEN = "<think>\n", "\n</think>\n\n"
# For each family that thinks: whether it must, and what stands before and after its thinking.
THINKERS = {
    "qwen3": ("optional", *_QWEN),
    "qwen3-thinking": ("always", *_QWEN),
    "qwen3.5": ("optional", *_QWEN),
    "gemma4": ("optional", "<|channel>thought\n", "\n<channel|>"),
    "mistral-medium": ("optional", "[THINK]", "[/THINK]"),
    "gpt-oss": (
        "always",
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
}
every_thinker = pytest.mark.parametrize("family", THINKERS)


@pytest.fixture
def chat(models, family):
    return chat_in(models, family)


def weather(city: str):
    """The weather in a city."""
    return "rain"


def asking(limit, **more):
    sampling = more.pop("sampling", Sampling(temperature=1, max_tokens=8))
    return Prompt(
        (user("a colour"),), sampling, **{"grammar": LABELS} | more, thinking_tokens=limit
    )


@functools.cache
def model_with(root, family):
    folder = families.save(root / f"thinker-{family}", "qwen3", templates.tokenizer(family))
    return templates.save_tokenizer(family, folder)


def reply_to(engine, prompt):
    engine.submit(prompt)
    while not (done := engine.advance()):
        pass
    return done[0][1]


@pytest.mark.parametrize("family", sorted(templates.FAMILIES.keys() - THINKERS.keys()))
def test_a_model_that_cannot_think_says_so_when_asked_to(chat):
    assert chat.dialect.thinking == "none"
    assert chat.encode(asking(0)) == chat.encode(asking(None))
    with pytest.raises(InputError, match="thinking_tokens = 64"):
        chat.encode(asking(64))


@every_thinker
def test_the_prompt_ends_inside_the_thinking_or_at_the_answer(chat, family):
    kind, opening, _ = THINKERS[family]
    on, off, unset = (chat.text(chat.encode(asking(n))) for n in (THINKING_TOKENS, 0, None))
    assert chat.dialect.thinking == kind
    assert on.endswith(opening) and on.count(opening) == 1
    assert not off.rstrip().endswith(opening.rstrip())
    assert unset == (on if kind == "always" else off)
    switch = {"gemma4": "<|think|>", "mistral-medium": "high"}.get(family)
    assert not switch or (switch in on and switch not in off)


@every_thinker
def test_the_constraint_starts_where_the_model_ends_its_thinking(chat, family):
    prompt, closing = asking(50), chat.template_ids(THINKERS[family][2])
    thinking = chat.plain_ids(f"blue, or {chat.thinking.mark} yellow?")
    red, blue = (chat.answer_ids(text, prompt) for text in ("red", "blue"))
    assert allows(chat, prompt, thinking + closing + red)
    assert not allows(chat, prompt, thinking + closing + blue)
    assert not allows(chat, prompt, [*thinking, chat.end_of_turn])
    thought = thought_in(thinking + closing + red, chat, prompt)
    assert thought.text == f"blue, or {chat.thinking.mark} yellow?"
    assert thought.length == len(thinking + closing)


def test_a_closing_mark_with_no_token_of_its_own_is_found_in_the_text(tmp_path):
    tiny.tokenizer(tiny.CHATML.replace("assistant\n", "assistant\n<think>")).save_pretrained(
        tmp_path
    )
    chat, pieces = ChatTokenizer(tmp_path, 480), []
    matcher = ReplyMatcher(chat, asking(None, watch_thinking=pieces.append))
    for token in chat.plain_ids("a <b> c</think>"):
        matcher.take(token)
    assert "".join(pieces) == matcher.thought.text == "a <b> c"
    assert chat.text(matcher.forced()) == "\n\n"


@pytest.mark.parametrize("family", ["qwen3"])
def test_the_loop_shows_thinking_with_results_and_keeps_it_out_of_the_answer(chat):
    agent = agent_on(chat, thinking_tokens=50, tools=())
    loop = AgentLoop(agent, ASKED, [], ToolPolicy("serve", Real(weather)), EpisodeOptions())
    called = agent.call_parser.write([Call(name="weather", arguments={"city": "Oslo"})], ())
    turn = loop.turn()
    next(turn)
    second = turn.send(SimpleNamespace(value=Step(text=called, thinking="FIRST"), seconds=0))
    while not isinstance(second, Prompt):
        second = turn.send(SimpleNamespace(value=second.result(), seconds=0))
    assert "<think>\nFIRST\n</think>" in chat.text(chat.encode(second))
    with pytest.raises(StopIteration) as ended:
        turn.send(SimpleNamespace(value=Step(text="Rain.", thinking="SECOND"), seconds=0))
    assert ended.value.value == assistant("Rain.")
    assert "FIRST" not in str(loop.main.events)


@pytest.mark.slow
@every_thinker
def test_the_engine_keeps_to_the_limit_and_trains_on_what_it_sampled(engine_for, models, family):
    engine, text, thinking = engine_for(model_with(models, family)), [], []
    prompt = asking(6, watch=text.append, watch_thinking=thinking.append)
    step, chat = reply_to(engine, prompt), engine.chat
    closing = chat.template_ids(THINKERS[family][2])
    assert (step.text in ("red", "green"), step.finish) == (True, "stop")
    assert list(step.token_ids[6 : step.thinking_tokens]) == closing
    assert ("".join(text), "".join(thinking).strip()) == (step.text, step.thinking)
    assert step.thinking

    imitated = row_of(TrainingExample(prompt, step.text, step), chat, 1000)
    assert imitated.tokens == [*chat.encode(prompt), *step.token_ids]
    learned = [imitated.tokens[place] for place in imitated.places]
    assert learned == [*step.token_ids[:6], *step.token_ids[step.thinking_tokens :]]
    policy = row_of(TrainingExample(prompt, step.text, step, advantage=1.0), chat, 1000)
    chosen = [policy.start + n for n, logprob in enumerate(step.logprobs) if logprob]
    assert list(policy.places) == chosen and len(chosen) > 6

    # Neither `max_tokens` nor a stop string counts the thinking.
    free = replace(prompt, grammar=None, sampling=Sampling(temperature=1, max_tokens=3))
    cut = reply_to(engine, free)
    assert (len(cut.token_ids) - cut.thinking_tokens, cut.finish) == (3, "length")
    stopped = reply_to(engine, replace(prompt, stop=(step.thinking,)))
    assert (stopped.thinking, stopped.text) == (step.thinking, step.text)
    other = reply_to(engine, replace(prompt, avoid=(step,)))
    assert other.token_ids != step.token_ids and other.text in ("red", "green")
    off = reply_to(engine, asking(0))
    assert (off.thinking, off.thinking_tokens, off.text in ("red", "green")) == ("", 0, True)


@every_thinker
def test_a_reference_is_trained_with_thinking_off_and_a_rewritten_reply_keeps_its_own(chat, family):
    row = row_of(TrainingExample(asking(50), "red"), chat, 1000)
    assert row.tokens[: row.start] == chat.encode(asking(0))
    assert chat.text(row.tokens[row.start : -1]) == "red"
    row = row_of(TrainingExample(asking(50), "red", thinking="a cherry"), chat, 1000)
    assert row.tokens[: row.start] == chat.encode(asking(50))
    assert chat.text(row.tokens[row.start : -1]) == f"a cherry{THINKERS[family][2]}red"
    # What was sampled with thinking must not be learned as the answer of a harness with none.
    step = Step(text="red", token_ids=tuple(row.tokens[row.start :]), thinking="a cherry")
    row = row_of(TrainingExample(asking(0), "red", step, thinking="a cherry"), chat, 1000)
    assert chat.text(row.tokens[row.start : -1]) == "red"


@every_thinker
def test_thinking_is_read_again_with_its_calls_results_and_not_after_the_turn(chat):
    agent, call = agent_on(chat, thinking_tokens=50), OSLO.model_copy(update={"id": "s0001c000"})
    events = (
        Event(kind="reply", message=assistant("Wait.", (call,))),
        Event(kind="call", call=call, text="RAIN"),
        Event(kind="reply", message=assistant("It rains."), step=1),
        Event(kind="user", text="And now?"),
        Event(kind="reply", message=assistant("Still."), step=2),
    )
    steps = tuple(Step(text="", thinking=word) for word in ("FIRST", "SECOND", "THIRD"))
    names = dict.fromkeys(("pair", "task", "executor", "specialist"), "")
    episode = Episode(**names, seed=0, steps=steps, events=events, answer=assistant("Still."))
    prompts = [
        chat.text(chat.encode(e.prompt)) for e in agent.training_examples_from(ASKED, episode)
    ]
    assert ["FIRST" in text for text in prompts] == [False, True, False]
    assert not any("SECOND" in text for text in prompts)
    assert not any(message.thinking for message in episode.transcript)
