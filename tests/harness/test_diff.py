import pytest

from pawl.core.harness import (
    Constraint,
    Equipment,
    Example,
    Examples,
    Exit,
    File,
    Harness,
    McpServer,
    Runbook,
    Sampling,
    Skill,
    Skills,
    Specialist,
    State,
)
from pawl.core.messages import Tool, assistant
from pawl.harness.diff import diff_harness

SAMPLING = Sampling(temperature=0, top_p=1, max_tokens=32)


def specialist(name="default", **fields):
    return Specialist(name=name, **{"sampling": SAMPLING} | fields)


def diff(before, after):
    return diff_harness(*(Harness(model="m", specialists=(s,)) for s in (before, after)))


def pool(numbers):
    return Examples(pool=tuple(Example(input=f"q{n}", answer=assistant("a")) for n in numbers))


def test_equal_harnesses_have_no_lines():
    assert diff(specialist(examples=pool([1])), specialist(examples=pool([1]))) == []


def test_a_prompt_is_a_unified_diff():
    lines = diff(specialist(prompt="a\nb"), specialist(prompt="a\nc"))
    assert lines == ["prompt:", "  @@ -1,2 +1,2 @@", "   a", "  -b", "  +c"]


def test_a_setting_is_one_line():
    warmer = specialist(sampling=Sampling(temperature=0.7, top_p=1, max_tokens=32))
    assert diff(specialist(), warmer) == ["sampling.temperature: 0 -> 0.7"]


def test_tools_are_added_removed_and_changed():
    before = (Tool(name="a"), Tool(name="b", parameters={"properties": {"x": {"type": "string"}}}))
    after = (Tool(name="b", parameters={"properties": {"x": {"type": "integer"}}}), Tool(name="c"))
    assert diff(specialist(tools=before), specialist(tools=after)) == [
        "tool a: removed",
        "tool b: changed",
        '  parameters.properties.x.type: "string" -> "integer"',
        "tool c: added",
    ]


def test_examples_are_counted_and_a_few_shown():
    assert diff(specialist(examples=pool([0, 1])), specialist(examples=pool(range(1, 1202)))) == [
        "examples: +1,200 -1",
        *(f'  + "q{n}" -> a' for n in (2, 3, 4)),
        "  + and 1,197 more",
        '  - "q0" -> a',
    ]


@pytest.mark.parametrize(
    ("field", "make"),
    [
        ("examples", pool),
        ("tools", lambda names: tuple(Tool(name=name) for name in names)),
        ("constraint", lambda names: Constraint(labels=tuple(names))),
        ("constraint", lambda names: Constraint(json_schema=dict.fromkeys(names))),
    ],
)
def test_order_is_content(field, make):
    (line,) = diff(specialist(**{field: make("ab")}), specialist(**{field: make("ba")}))
    assert line.endswith("reordered")


def test_a_change_shows_when_it_is_invisible_or_far_into_a_long_value():
    assert diff(specialist(prompt="a"), specialist(prompt="a\x1b[2K\r"))[-1] == "  +a\\x1b[2K\\r"
    assert diff(specialist(prompt="a"), specialist(prompt="a\n"))[-1] == "  +"
    (line,) = diff(*(specialist(description="x" * 500 + end) for end in ("old", "new")))
    assert 'old" -> ...' in line
    assert line.endswith('new"')


def test_specialists_the_model_and_what_is_kept():
    before = Harness(model="m", specialists=(specialist("a"), specialist("b"), specialist("c")))
    parts = (specialist("b", listing="names"), specialist("a"), specialist("d", description="new"))
    after = Harness(model="n", specialists=parts, kept={"env": {"required": ["KEY"]}})
    assert diff_harness(before, after) == [
        'model: "m" -> "n"',
        "default specialist: a -> b",
        "specialist c: removed",
        "specialist b:",
        '  listing: "schemas" -> "names"',
        "specialist d: added",
        '  description: "" -> "new"',
        'kept.env.required: (not set) -> ["KEY"]',
    ]


def test_skills_runbooks_and_equipment_are_shown_by_name():
    def harness(body, tools, source, **more):
        exits = (Exit(to="ask", said=tools[-1]),)
        specialist = Specialist(
            name="a",
            sampling=Sampling(),
            skills=Skills(library=(Skill(name="refunds", description="d", body=body),)),
            runbook=Runbook(states=(State(name="ask", tools=tools, exits=exits),)),
        )
        equipment = Equipment(files=(File(path="t.py", content=source),), **more)
        return Harness(model="m", specialists=(specialist,), equipment=equipment)

    before = harness("Look.\nPay.", ("look",), "a = 1")
    server = McpServer(name="time", command="uvx", args=("x",))
    after = harness("Look.\nAsk.", ("look", "pay"), "a = 2", servers=(server,), safe=("pay",))
    assert [line for line in diff_harness(before, after) if "@@" not in line and line.strip()] == [
        *("skill refunds: changed", "  body:", "     Look.", "    -Pay.", "    +Ask."),
        "runbook state ask: changed",
        '  tools: ["look"] -> ["look", "pay"]',
        '  exit 1.said: "look" -> "pay"',
        'tools.safe: [] -> ["pay"]',
        *("MCP server time: added", '  command: "uvx"', '  args: ["x"]'),
        *("file t.py: changed", "  text:", "    -a = 1", "    +a = 2"),
    ]


def test_quoted_arguments_are_listed_as_added_and_removed():
    old, new = (Constraint(kind="tools", quoted=("a.x", each)) for each in ("b.y", "c.z"))
    lines = diff(specialist(constraint=old), specialist(constraint=new))
    assert lines == ["quoted arguments: +1 -1", '  + "c.z"', '  - "b.y"']
