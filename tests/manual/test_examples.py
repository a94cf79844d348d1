"""No Python example joins the manual without a test that runs it.

This file runs none itself. It holds the pages to a list of those tests, and the list to the tests.
"""

import ast

import pytest

from tests.manual.pages import ROOT, block, blocks

TOOLS = "test_a_tool_a_hook_a_runbook_and_a_skill_work_together"
# By module under tests/: a page, a text that only one of its examples holds, and the test of that.
RUN_BY = {
    "manual/test_explanations": [
        ("architecture.md", "def same_words", "test_adding_a_checker"),
        ("statistics.md", "alpha=0.05", "test_an_example_prints_what_its_comments_say"),
        ("statistics.md", "no_worse_than", "test_an_example_prints_what_its_comments_say"),
    ],
    "manual/test_guide_agents": [
        ("guides/agents.md", "def get_order", TOOLS),
        ("guides/agents.md", "sys.exit(2)", TOOLS),
        ("guides/agents.md", "def answer", "test_an_application"),
        ("guides/agents.md", "class Lift", "test_an_environment"),
        ("guides/agents.md", "class Maze", "test_a_gymnasium_environment"),
    ],
    "manual/test_guide_improving": [
        ("guides/improving.md", "def make", "test_a_generator_and_a_proposer")
    ],
    "manual/test_guide_operating": [("guides/operating.md", "sqlite3", "test_a_backup_is_whole")],
    "manual/test_guide_scoring": [
        ("guides/scoring.md", "names_the_city", "test_a_checker_of_ones_own")
    ],
    "manual/test_guide_serving": [
        ("guides/serving.md", "import OpenAI", "test_serving_with_feedback_a_canary_and_keys"),
    ],
    "manual/test_reference": [
        ("reference/http.md", "OpenAI(", "test_the_example_of_a_client"),
        ("reference/python.md", "tickets.csv", "test_the_example_of_a_workspace"),
        ("reference/python.md", "from pawl.testing", "test_the_example_of_a_scripted_backend"),
    ],
    "manual/test_walkthroughs": [
        ("walkthroughs/environment.md", "class Till", "test_an_environment"),
        ("walkthroughs/labels.md", "import OpenAI", "test_a_csv_of_labels"),
        ("walkthroughs/own-agent.md", "def answer", "test_an_agent_in_your_own_code"),
    ],
    "serving/test_applications": [("guides/serving.md", "/episodes", "test_the_manuals_example")],
}


def test_every_python_example_is_listed_with_its_test():
    listed = {block(page, holding) for rows in RUN_BY.values() for page, holding, _ in rows}
    unlisted = [(each.page, each.text) for each in blocks("python") if each not in listed]
    assert unlisted == [], "Write a test that runs it, and add that to RUN_BY."


@pytest.mark.parametrize("module", RUN_BY)
def test_each_listed_test_is_there_and_takes_its_example_from_the_page(module):
    source = (ROOT / "tests" / f"{module}.py").read_text(encoding="utf-8")
    tests = {each.name: each for each in ast.parse(source).body if hasattr(each, "name")}
    for page, holding, name in RUN_BY[module]:
        code = ast.unparse(tests[name])
        takes_all = "on_python=" in code or "blocks('python'" in code
        assert f'"{page}"' in source and (takes_all or repr(holding) in code), name
