"""Harnesses with every part of the format, in awkward text."""

from datetime import UTC, date, datetime
from typing import get_args

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from pawl.core.harness import (
    Constraint,
    ContextPolicy,
    Env,
    Equipment,
    Example,
    Examples,
    Exit,
    File,
    Harness,
    Hook,
    HookEvent,
    McpServer,
    MemoryPolicy,
    ModelRef,
    Provider,
    Repl,
    Runbook,
    Sampling,
    SavedTool,
    Skill,
    Skills,
    Specialist,
    State,
    TurnLimits,
)
from pawl.core.messages import Call, Message, Tool, assistant, user

# Shrinking a value this large takes minutes.
QUICKLY = settings(
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
EVENTS = get_args(HookEvent)
AWKWARD = ["'''", '"""', "'", "\\", "\n", "\r\n", "\r", "\t", " ", "\0", "\x7f", "\x85", "\x1b"]
AWKWARD += ["\ufeff", "\u2028", "😀", "é", "a", "# ", "[pawl]", "\\ud800", "a.b", "=", "{"]
text = st.lists(st.sampled_from(AWKWARD), max_size=4).map("".join) | st.text(max_size=4)
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)


def tables(leaves):
    def nest(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3)

    return st.dictionaries(text, st.recursive(leaves, nest, max_leaves=5), max_size=3)


def some(items, **rules):
    return st.lists(items, max_size=3, **rules).map(tuple)


objects = tables(st.none() | st.booleans() | numbers | st.just(10**30) | text)
answers = st.builds(assistant, text) | st.builds(
    Message,
    role=st.sampled_from(["assistant", "user"]),
    content=text,
    calls=some(st.builds(Call, name=text, arguments=objects, id=text)),
)
skills = st.builds(
    Skill,
    name=st.sampled_from(["refunds", "Refunds", "b", "no"]) | text,
    description=text,
    body=text,
    steps=some(text),
    files=st.dictionaries(st.sampled_from(["a.md", "deep/SKILL.md", "é b"]), text, max_size=2).map(
        lambda found: dict(sorted(found.items()))
    ),
    kept=objects.filter(lambda keys: not keys.keys() & {"name"}),
)
checks = st.builds(Exit, to=st.just("a"), said=st.sampled_from(["", "\\d'"]), holds=text.map(repr))
states = st.builds(
    State,
    name=st.just("a"),
    instructions=text,
    tools=some(text),
    exits=some(checks),
    speaks=st.booleans(),
    replies=some(text),
)
runbooks = some(states).map(
    lambda made: Runbook(
        states=[state.model_copy(update={"name": "abc"[n]}) for n, state in enumerate(made)]
    )
)
worked = st.just(()) | st.builds(
    lambda reply, said: (
        reply,
        *([Message(role="tool", content=said)] * len(reply.calls) or [user(said)]),
    ),
    answers.map(lambda each: each.model_copy(update={"role": "assistant"})),
    text,
)
specialists = st.builds(
    Specialist,
    name=st.sampled_from(["default", "a", "b-2", "v1.0"]),
    description=text,
    prompt=text,
    tools=some(st.builds(Tool, name=text, parameters=objects), unique_by=lambda t: t.name),
    listing=st.sampled_from(["schemas", "none"]),
    spelling=st.sampled_from(["native", "lines", "spans"]),
    examples=st.builds(
        Examples,
        pool=some(st.builds(Example, input=text, answer=answers, messages=worked)),
        shown=st.integers(0, 3),
        embedder=st.none() | st.builds(ModelRef, **dict.fromkeys(ModelRef.model_fields, text)),
    ),
    constraint=st.builds(
        Constraint,
        kind=st.sampled_from(["none", "labels", "json", "tools"]),
        labels=some(text),
        shortlist=st.floats(0, 1),
        json_schema=objects,
        quoted=some(text),
        allow_text=st.booleans(),
        decline=text,
        vote=st.sampled_from(["plain", "ridge"]),
    ),
    sampling=st.builds(
        Sampling,
        temperature=st.none() | st.floats(0, 2),
        top_p=st.none() | st.floats(0.01, 1),
        max_tokens=st.none() | st.integers(1, 9999),
    ),
    thinking_tokens=st.none() | st.integers(0, 9999),
    limits=st.builds(TurnLimits, steps=st.integers(1, 20), seconds=st.floats(0.1, 1e9)),
    context=st.builds(ContextPolicy, compaction=st.sampled_from(["trim", "summary"])),
    repl=st.builds(
        Repl, enabled=st.booleans(), tools=some(st.builds(SavedTool, name=text, source=text))
    ),
    skills=st.builds(
        Skills,
        library=some(skills, unique_by=lambda skill: skill.name),
        loading=st.sampled_from(["on_demand", "selected"]),
    ),
    memory=st.builds(MemoryPolicy, enabled=st.booleans(), recalled=st.integers(0, 5)),
    runbook=runbooks,
)
moments = st.sampled_from([date(2026, 5, 20), datetime(2026, 5, 20, 1, 2, 3, 4, UTC)])
plain = tables(st.booleans() | numbers | text)
variable = st.sampled_from(["", "A_KEY"])
mappings = st.dictionaries(text, text | st.just("${B}"), max_size=2)
servers = st.builds(
    McpServer,
    name=text,
    command=text.map("x{}".format),
    args=some(text | st.just("run.sh")),
    env=mappings,
) | st.builds(
    McpServer, name=text, url_env=st.just("U"), bearer_token_env=variable, headers=mappings
)
hooks = st.builds(
    Hook,
    event=st.sampled_from(EVENTS),
    name=text,
    command=text,
    matcher=st.sampled_from(["", "*", "a|b"]),
    timeout=st.floats(0.1, 100),
)
# Some of these are paths at which Pawl would itself put a file.
paths = st.sampled_from(["tools.py", "run.sh", "prompt.md", "skills/b/run.py", "runbook.toml"])
files = st.builds(File.of, paths, st.binary(max_size=4) | text.map(str.encode))
providers = st.builds(
    Provider,
    name=text,
    base_url_env=variable,
    api_key_env=variable,
    context_window=st.none() | st.integers(1, 9999),
    tool_choice=st.sampled_from([None, "required", {"function": {"name": "a"}}]),
    parallel_tool_calls=st.none() | st.booleans(),
    options=plain,
)


@st.composite
def harnesses(draw):
    team = draw(some(specialists, min_size=1, unique_by=lambda s: s.name))
    carried = sorted(draw(some(files, unique_by=lambda f: f.path)), key=lambda f: f.path)
    listening = draw(some(hooks, unique_by=lambda hook: (hook.event, hook.name)))
    declared = [tool.name for tool in team[0].tools]
    equipment = Equipment(
        python=[file.path for file in carried if file.path.endswith(".py")],
        servers=draw(some(servers, unique_by=lambda server: server.name)),
        hooks=sorted(listening, key=lambda hook: EVENTS.index(hook.event)),
        files=carried,
        env=draw(st.builds(Env, files=some(text), required=some(text), set=mappings)),
        allow=draw(st.none() | some(text).map(lambda more: [*dict.fromkeys([*declared, *more])])),
        safe=draw(some(text)),
        provider=draw(providers),
    )
    kept = draw(tables(st.booleans() | numbers | text | moments))
    kept |= draw(st.sampled_from([{}, {"run": {"cwd": "app"}}, {"skills": {"enabled": False}}]))
    return Harness(model=draw(text), specialists=team, kept=kept, equipment=equipment)
