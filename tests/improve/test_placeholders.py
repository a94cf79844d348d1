"""A rewritten prompt is filled in as the old one was."""

import random
from string import Template

import pytest

from pawl.improve.placeholders import with_placeholders

RAG = "Help.\n\nContext:\n{{context}}\n\nQuestion: {{ question }}\nAnswer:"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Help.", 'Reply as {"a": {"b": 1}}, or {label}, for $USD or 5%s.'),
        (RAG, 'Q: {{ question }} in {{context}}. Reply as {"a": {"b": 1}} or {label}.'),
        ('Say {{"a": 1}} to {name}.', 'To {name}, say {{"b": {{"c": 2}}}} or {{word}}.'),
        ('Say {"a": 1} to {name}.', 'To {name}, say {"b": 2}.'),
        ("It is $5 for $name.", "For $name it is $6."),
        ("{% for d in docs %}{{d}}{% endfor %}", "Read:{% for d in docs %} {{d}}{% endfor %}"),
    ],
)
def test_a_sound_prompt_is_left_as_it_is(old, new):
    assert with_placeholders(old, new) == new


@pytest.mark.parametrize(
    ("old", "new", "repaired"),
    [
        (RAG, "Be brief.", "Be brief.\n\nContext:\n{{context}}\nQuestion: {{ question }}\nAnswer:"),
        (RAG, "{{context}}\nAnswer:", "{{context}}\n\nQuestion: {{ question }}\nAnswer:"),
        (RAG, "{context} {{question}", "{{context}} {{ question }}"),
        ("<a>\n{{a}}\n</a>\nBye.", "Hi.", "Hi.\n\n<a>\n{{a}}\n</a>"),
        ("In: {{a}}", "Use {{a}}.\nIn: {{a}}\nOnly {{a}}.", "Use a.\nIn: {{a}}\nOnly a."),
        ("Do {x}.", 'Do {x} as {"a": {"b": 1}}.', 'Do {x} as {{"a": {{"b": 1}}}}.'),
        ("Do {x}.", 'Do {{x}} as {{"a": 1}} or {y} :-}', 'Do {x} as {{"a": 1}} or {{y}} :-}}'),
        ("Do {x}.", 'Say {"a": {x}}', 'Say {{"a": {x}}}'),
        ("Do {x:>4}.", "Say {}.", "Say {{}}.\n\nDo {x:>4}."),
        ("Do $x.", "Do $x for $5, $xy or $y.", "Do $x for $$5, $$xy or $$y."),
        ("Do ${x}.", "Do {x} as {y}.", "Do ${x} as {y}."),
        ("Do %(x)s.", "Be 100% sure of %(x)s.", "Be 100%% sure of %(x)s."),
    ],
)
def test_what_is_safe_to_repair_is_repaired(old, new, repaired):
    assert with_placeholders(old, new) == repaired


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Help.", "Help {{user}}."),
        (RAG, f"{RAG} {{{{answer}}}}"),
        (RAG, f"{{# {RAG}"),
        (RAG, f'{RAG} {{{{"a": 1}}}}'),
        ("{% if a %}{{a}}{% endif %}", "{% if a %}{% endif %}"),
        ("{% if a %}{{a}}{% endif %}", "{% endif %}{{a}}{% if a %}"),
        ("%s has %d.", "%d has %s."),
        ("{} and {}", "{}"),
    ],
)
def test_the_rest_is_refused(old, new):
    assert with_placeholders(old, new) is None


@pytest.mark.parametrize(
    ("old", "fill"),
    [
        ("A: {a}\nB: {b}", lambda text: text.format(a="<1>", b="<2>")),
        ("A: $a\nB: ${b}", lambda text: Template(text).substitute(a="<1>", b="<2>")),
        ("A: %(a)s\nB: %(b)s", lambda text: text % {"a": "<1>", "b": "<2>"}),
    ],
)
def test_whatever_is_written_fills_each_value_once(old, fill):
    chance, kept = random.Random(0), 0
    parts = [*'{}$% \n"a:', "{{", "}}", "{a}", "{c}", "$a", "${b}", "%(a)s", "%s", "{b}", "{0}"]
    for _ in range(500):
        written = "".join(chance.choices(parts, k=chance.randint(0, 8)))
        if (text := with_placeholders(old, written)) is not None:
            kept += 1
            assert [fill(text).count(value) for value in ("<1>", "<2>")] == [1, 1], written
    assert kept > 250
