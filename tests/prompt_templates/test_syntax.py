"""What a template may say, and that a cell stays text."""

import pytest

from pawl.core.templates import TemplateError, as_literal, fill, fills_alike, marks, names_in

VALUES = {"tier": "pro", "Price (USD)": "5", "user.name": "Ann", "none yet": ""}


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{{tier}}, {{ tier }}, {{{tier}}}", "pro, pro, pro"),
        ("{{Price (USD)}} {{ user.name | upper }} {{TIER}}", "5 ANN pro"),
        ('{"plan": {"name": "{{tier}}"}}', '{"plan": {"name": "pro"}}'),
        ('{"price": {{Price (USD)}}}', '{"price": 5}'),
        ('{% if tier == "pro" %}Yes{% else %}No{% endif %}\n', "Yes\n"),
        ('{% if none_yet or tier not in ["pro"] %}No{% endif %}', ""),
        ('{{ none yet | default("none", true) }}', "none"),
        ('{{ none yet | default("none") }} {{ tier | default("none") }}', "none pro"),
        ("{{ 'a' if tier else 'b' }}{# A comment. #}", "a"),
        ("{% raw %}{{tier}} {{ a b }}{% endraw %} {{tier}}", "{{tier}} {{ a b }} pro"),
    ],
)
def test_it_is_filled(template, filled):
    assert fill(template, VALUES) == filled


@pytest.mark.parametrize("cell", ["false", "False", "0", "[]", "{}", "true", "1", '["a"]', "no"])
def test_a_condition_takes_a_cell_for_the_value_that_it_spells(cell):
    is_true = cell in ("true", "1", '["a"]', "no")
    template = '{% if a %}yes{% endif %}{% if not a %}no{% endif %} {{ a | default("x") }}'
    assert fill(template, {"a": cell}) == f"{'yes' if is_true else 'no'} {cell}"


@pytest.mark.parametrize("cell", ["{{b}}", "{% for %}", "{{ 7*7 }}", "<a & 'b'>", "\\1 {0} %s\r\n"])
def test_a_cell_stays_text(cell):
    assert fill("[{{a}}|{{b}}]", {"a": cell, "b": "x"}) == f"[{cell}|x]"
    assert fill(as_literal(cell.strip()), {}) == cell.strip()


@pytest.mark.parametrize(
    "line",
    [
        "{% for each in tier %}x{% endfor %}",
        "{% set a = tier %}",
        '{% include "other.txt" %}',
        '{{ "".__class__ }}',
        '{{ "a" * 9 }}',
        '{{ "a" ~ tier }}',
        '{{ "a".join(tier) }}',
        "{{ tier | center(99) }}",
        "{% if tier == 3 %}x{% endif %}",
        "{% if tier == true %}x{% endif %}",
        '{% if tier > "a" %}x{% endif %}',
        "{{#if tier}}x{{/if}}",
        '{{"label": "a"}}',
    ],
)
def test_what_could_loop_grow_or_reach_out_is_refused_with_its_line(line):
    with pytest.raises(TemplateError) as caught:
        fill(f"{{{{tier}}}}\n{line}", VALUES)
    assert caught.value.line == 2 and "{% raw %}" in caught.value.mend


def test_deep_nesting_is_an_error_and_no_crash():
    with pytest.raises(TemplateError, match="nested"):
        fill("{% if a %}" * 500 + "{% endif %}" * 500, {})


def test_names_have_their_first_lines():
    assert names_in("a\n{% if x %}{{ My Tier }}{% endif %}\n{{x}}") == {"x": 2, "My Tier": 2}


def test_json_makes_no_template():
    assert marks('Reply {"a": {"b": 1}} or {{"c": 2}}, 100{%} sure.') == []


def test_a_rewrite_must_fill_from_the_same_columns():
    assert fills_alike("{{a}}", "Say {{a}}.")
    assert not fills_alike("{{a}}", "{% raw %}{{a}}{% endraw %}")
    assert not fills_alike("{{a}}", "{{a}} {{")
