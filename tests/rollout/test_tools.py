import pytest

from pawl.agent.tools.toolbox import HookDecision
from pawl.core.episodes import Step
from pawl.core.errors import OutageError
from pawl.core.harness import Constraint, Equipment, Provider, Sampling, TurnLimits
from pawl.core.messages import Call, Message, Request, Tool, assistant, user
from pawl.core.tasks import Recording, Task
from pawl.rollout.episode import whole_turns
from tests.rollout.acting import Player, Real, agent, allows, last, outcomes, play, runner, task


def add(a: int, b: int) -> int:
    return a + b


def pay(cents: int) -> str:
    if cents < 0:
        raise ValueError("too little")
    return "paid" * cents


ADD, PAY = "add\na: 1\nb: 2", "pay\ncents: 1"
SAFE = ("add", "pay")


def test_several_calls_in_a_reply_are_run_and_their_results_make_one_turn():
    judged, asked = play([f"{ADD}\n\n{PAY}", "done"], real=Real(add, pay), safe=SAFE)
    assert judged.score == 1
    assert last(asked[1]) == "Tool result:\n3\n\nTool result:\npaid"
    assert [m.role for m in judged.episode.transcript] == ["assistant", "tool", "tool", "assistant"]
    assert asked[1].messages[:2] == asked[0].messages


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ('{"a": 1}', "'b' is a required property"),
        ('{"a": "x", "b": 1}', "a: 'x' is not of type 'integer'"),
        ('{"a": 1, "b": 1, "c": 1}', "no argument 'c'. It takes: a, b."),
    ],
)
def test_wrong_arguments_go_back_to_the_model_and_never_reach_the_tool(arguments, told):
    real, call = Real(add), f'{{"name": "add", "arguments": {arguments}}}'
    judged, asked = play([call, "done"], real=real, safe=SAFE, spelling="json")
    assert told in last(asked[1])
    assert (outcomes(judged), real.called) == ([("add", "invalid")], [])


def test_errors_and_unknown_tools_go_back_to_the_model():
    replies = ['{"name": "pay", "arguments": {"cents": -1}}', '{"name": "rob", "arguments": {}}']
    judged, asked = play([*replies, "done"], real=Real(pay), safe=SAFE, spelling="json")
    assert "Error: ValueError: too little" in last(asked[1])
    assert outcomes(judged) == [("pay", "error"), ("rob", "invalid")]
    assert [call.name for call in judged.episode.calls] == ["pay", "rob"]


def test_limits_on_steps_calls_and_output():
    real, limits = Real(pay), TurnLimits(steps=3, calls=1, output=40)
    judged, asked = play(lambda _: f"pay\ncents: 99\n\n{PAY}", real=real, safe=SAFE, limits=limits)
    assert (judged.episode.ending, judged.score, len(real.called)) == ("steps", 0, 3)
    assert "paid" * 10 + "\n[396 characters; the rest is cut]" in last(asked[1])
    assert outcomes(judged)[:2] == [("pay", "ok"), ("pay", "refused")]


def test_the_limit_of_time_counts_what_a_server_took():
    slow = Step(text=ADD, seconds=4)
    judged, asked = play(lambda _: slow, real=Real(add), safe=SAFE, limits=TurnLimits(seconds=10))
    assert (judged.episode.ending, judged.score, len(asked)) == ("time", 0, 3)


def test_a_real_tool_that_is_not_safe_is_never_called_and_the_episode_diverges():
    real = Real(add, pay)
    judged, _ = play([ADD, f"{PAY}\n\n{ADD}"], real=real, safe=("add",))
    assert real.called == ["add"]
    assert (judged.diverged, judged.score, judged.outage) == (True, None, "")
    assert [call.name for call in judged.episode.calls] == ["add", "pay", "add"]


def test_recordings_are_replayed_in_order_whatever_the_order_of_arguments():
    call = Call(name="add", arguments={"b": 2, "a": 1})
    recorded = tuple(Recording(call=call, result=result) for result in ("first", "second"))
    real = Real(add)
    judged, asked = play([ADD, ADD, ADD, "done"], task(recorded=recorded), real=real, safe=SAFE)
    assert [last(prompt).split()[-1] for prompt in asked[1:]] == ["first", "second", "second"]
    assert (judged.score, real.called) == (1, [])


def logged():
    call = Call(name="add", arguments={"a": 1, "b": 2}, id="x")
    log = (user("Sum."), assistant(calls=(call,)), Message(role="tool", content="3", call_id="x"))
    return [
        Task(request=Request(messages=log[:n]), references=(right,), conversation="c")
        for n, right in ((1, log[1]), (3, assistant("done")))
    ]


def test_a_log_is_judged_one_decision_at_a_time_and_calls_nothing():
    real = Real(add)
    judged = runner(Player(lambda _: ADD), real=real, safe=SAFE).run("pair", logged(), "")
    assert ([j.score for j in judged], real.called) == ([1, 0], [])


def test_a_log_is_replayed_as_whole_turns_with_tools_that_have_no_code():
    [turn], tools = whole_turns(logged()), Real(add).tools
    assert play([ADD, "done"], turn, tools=tools)[0].score == 1
    assert play(["add\na: 1\nb: 5"], turn, tools=tools)[0].diverged


def test_a_replay_that_only_claims_what_the_log_did_is_wrong():
    [turn] = whole_turns(logged())
    assert play(["done"], turn, tools=Real(add).tools)[0].score == 0


def test_a_probe_runs_the_hooks_and_no_tool():
    heard = []
    real = Real(
        add, hooks={"PreToolUse": lambda call, _: heard.append(call.name) or HookDecision()}
    )
    [judged] = runner(Player([ADD]), real=real, safe=SAFE).run("pair", [task()], "", check=False)
    assert (judged.score, real.called, len(judged.episode.calls)) == (None, [], 1)
    assert heard == ["add"]


def test_a_dead_server_costs_one_episode_which_is_retried_and_never_cached():
    real = Real(pay)
    real.down = lambda call: call.arguments["cents"] == 2
    player = Player(lambda p: "done" if "paid" in last(p) else f"pay\ncents: {last(p)}")
    made, tasks = runner(player, real=real, safe=SAFE), [task(text) for text in "123"]
    judged = made.run("pair", tasks, "")
    assert [(j.score, j.outage) for j in judged] == [(1, ""), (None, "the server died"), (1, "")]
    assert (player.widest, len(real.called)) == (3, 4)
    real.down = lambda call: False
    assert [j.score for j in made.run("pair", tasks, "")] == [1, 1, 1]
    assert len(real.called) == 5


def test_an_outage_of_the_executor_leaves_an_episode_with_no_steps():
    judged, asked = play(lambda _: OutageError("503"))
    assert (judged.score, judged.outage, judged.episode.steps, len(asked)) == (None, "503", (), 2)
    assert not judged.diverged


def test_an_interruption_withdraws_every_prompt():
    player = Player([])
    player.advance = lambda: (_ for _ in ()).throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        runner(player).run("pair", [task("a"), task("b")], "")
    assert player.waiting == {}


def test_hooks_block_calls_answers_and_requests():
    hooks = {
        "PreToolUse": lambda call, _: HookDecision(
            call.name == "pay", "No paying." * (call.name == "pay")
        ),
        "PostToolUse": lambda _, text: HookDecision(text=f"Seen {text}."),
        "Stop": lambda _, text: HookDecision(text != "done", "Say done."),
        "UserPromptSubmit": lambda _, text: HookDecision(
            text == "Bad.", "Not that." * (text == "Bad.")
        ),
    }
    real = Real(add, pay, hooks=hooks)
    judged, asked = play([PAY, ADD, "bye", "done"], real=real, safe=SAFE)
    told = ["Tool result:\nError: No paying.", "Tool result:\n3\n\nSeen 3.", "Say done."]
    assert [last(prompt) for prompt in asked[1:]] == told
    assert (judged.score, real.called) == (1, ["add"])
    judged, asked = play([], task("Bad."), real=real)
    assert (judged.episode.answer.content, asked) == ("Not that.", [])


def test_an_agent_held_to_calls_may_answer_once_it_has_a_result():
    constraint = Constraint(kind="tools")
    _, asked = play([ADD, "done"], real=Real(add), safe=SAFE, constraint=constraint)
    assert [allows(prompt, "done") for prompt in asked] == [False, True]


def test_the_tool_policy_and_the_providers_choice_are_enforced():
    provider = Provider(tool_choice="required", parallel_tool_calls=False)
    made = agent(Equipment(allow=("add",), safe=SAFE, provider=provider), spelling="json")
    real, call = Real(add, pay), '{"name": "add", "arguments": {"a": 1, "b": 2}}'
    replies = ["done", '{"name": "pay", "arguments": {"cents": 1}}', f"{call}\n{call}", "done"]
    judged, asked = play(replies, made=made, real=real)
    assert (real.called, judged.score) == (["add"], 1)
    assert not allows(asked[0], "done")


def test_a_call_of_a_tool_with_no_code_is_the_answer():
    judged, _ = play(["wave"], tools=(Tool(name="wave"),))
    assert (judged.episode.answer.calls[0].name, judged.episode.events) == ("wave", ())


def test_sampling_and_what_is_avoided_are_served_and_are_in_the_key():
    player = Player(lambda _: "no")
    made, hot = runner(player), Sampling(temperature=1)
    [first] = made.run("pair", [task()], "")
    for _ in range(2):
        made.run("pair", [task()], "", sampling=hot)
        made.run("pair", [task()], "", avoid=[[first.episode]])
    assert [(p.sampling.temperature, len(p.avoid)) for p in player.asked] == [
        (0, 0),
        (1, 0),
        (0, 1),
    ]
    assert made.checks.calls == 1


def test_a_retry_replays_the_steps_before_its_fork_with_no_model():
    steps = [Step(text=t, logprobs=(p,)) for t, p in ((ADD, -0.1), (PAY, -2), ("no", -1))]
    player = Player([*steps, *steps[1:]])
    made = runner(player, real=Real(add, pay), safe=SAFE)
    [first] = made.run("pair", [task()], "")
    fork = first.episode.model_copy(update={"steps": first.episode.steps[:2]})
    [again] = made.run("pair", [task()], "", avoid=[[fork]])
    assert [prompt.avoid for prompt in player.asked[3:]] == [(steps[1],), ()]
    assert player.asked[3].messages == player.asked[1].messages
    assert again.episode.steps[0] == steps[0]
