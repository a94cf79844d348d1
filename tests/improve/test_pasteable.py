"""`improve --pasteable` changes the text of prompts, and nothing else."""

import re

import pytest

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.harness import Sampling, Specialist
from pawl.core.messages import Message, Request, assistant, user
from pawl.core.tasks import Task
from pawl.improve import prompt_proposers
from pawl.improve.proposals import changed
from tests.improve.test_search import attempt, propose, task
from tests.scripted import KINDS, harness_of, sorting_rows, write_csv

PROPOSER = """
def more(harness, failures):
    yield "warmer", {"sampling": {"temperature": 1}}
    yield "a greeting", {"prompt": "Greet {{user}}."}
"""


def learns_from_examples(prompt):
    """Knows the kinds that it is shown an example of, in the prompt or as earlier turns."""
    *shown, asked = (message.content for message in prompt.messages)
    kind = next((kind for kind, words in KINDS.items() if asked.split()[0] in words), "no")
    return kind if kind in shown or f"Answer: {kind}" in "".join(shown) else "no"


@pytest.fixture
def workspace(start, script):
    script.reply = learns_from_examples
    return start(sorting_rows(200), checker="exact", settings='embedder = ""\ntasks = 32')


def only_the_prompt_changed(workspace):
    first, live = harness_of(workspace, "g0").default, harness_of(workspace).default
    assert live != first == changed(live, prompt=first.prompt)
    assert not workspace._pairs.get(workspace.resolve("live")).adapters
    return live.prompt


@pytest.mark.slow
def test_fixed_examples_are_released_and_no_other_change_is_tried(workspace, script, notes):
    (workspace.path / "mine.py").write_text(PROPOSER)
    with (workspace.path / "pawl.toml").open("a") as config:
        config.write('proposers = ["mine.py:more"]\n')
    workspace.improve(pasteable=True)
    assert all(f"Answer: {kind}" in only_the_prompt_changed(workspace) for kind in KINDS)
    assert not script.taught
    assert "Left out warmer: it changes more than prompts." in notes.text
    assert "Left out a greeting: it changes a prompt's placeholders." in notes.text
    first = harness_of(workspace, "g0").default
    for pair in workspace.why().races[0].pairs:
        assert changed(harness_of(workspace, pair).default, prompt=first.prompt) == first


def interrupt(workspace, script, notes, **options):
    def stop():
        if "Audit" in notes.text:
            raise KeyboardInterrupt

    script.before_step = stop
    with pytest.raises(KeyboardInterrupt):
        workspace.improve(**options)
    script.before_step = lambda: None


@pytest.mark.slow
def test_a_resumed_run_is_still_held_to_prompts(workspace, script, notes):
    interrupt(workspace, script, notes, pasteable=True)
    workspace.improve()
    assert "Resuming" in notes.text and only_the_prompt_changed(workspace)


@pytest.mark.slow
def test_it_does_not_finish_a_run_that_was_free(workspace, script, notes):
    interrupt(workspace, script, notes)
    with pytest.raises(InputError, match="without --pasteable"):
        workspace.improve(pasteable=True)


@pytest.mark.slow
def test_it_builds_on_no_earlier_find_that_cannot_be_pasted(workspace):
    workspace.improve(skip="train,gate")
    assert harness_of(workspace, "g1").default.examples.shown
    workspace.improve(pasteable=True)
    assert only_the_prompt_changed(workspace)


@pytest.mark.slow
def test_a_live_pair_that_has_learnt_more_than_prompts_is_refused(workspace):
    workspace.improve(skip="train")
    with pytest.raises(InputError, match=r"cannot be pasted .*\(examples\)"):
        workspace.improve(pasteable=True)
    workspace.rollback("g0")
    file = workspace.path / "harness/hcp.toml"
    assert "top_p = 1" in file.read_text()
    file.write_text(file.read_text().replace("top_p = 1.0", "top_p = 0.5"))
    workspace.commit()
    workspace.improve(pasteable=True)  # A person's own edit is the application's.
    live = harness_of(workspace).default
    assert live.sampling.top_p == 0.5 and "Answer: fruit" in live.prompt


def test_a_templates_examples_have_the_variables_that_it_reads_and_go_before_its_question():
    def row(said, tier):
        request = Request(messages=(user(said),), variables={"Tier": tier, "id": "7"})
        return Task(request=request, references=(assistant("Yes."),))

    worked = [row("Free?", "gold"), row("{{x}}?", "gold"), row("Mine?", "ann@example.com")]
    template = (user("Be kind.\n\nPlan: {{tier}}\nQuestion: {{question}}"),)
    found = propose(prompt_proposers.propose_fixed_examples, worked=worked, template=template)
    assert found["1 example in the prompt"].template[0].content == (
        "Be kind.\n\nExamples of right answers:\n\ntier: gold\nInput: Free?\nAnswer: Yes.\n\n"
        "Plan: {{tier}}\nQuestion: {{question}}\nAnswer:"
    )
    template = (user("Plan: {{tier}}\nQuestion: {{question}}\nReply:"),)
    found = propose(prompt_proposers.propose_fixed_examples, worked=worked, template=template)
    assert found["1 example in the prompt"].template[0].content.endswith("}}\nReply:")


def test_a_templates_examples_are_also_proposed_as_earlier_turns():
    def row(said):
        request = Request(messages=(user(said),), variables={"tier": "gold"})
        return Task(request=request, references=(assistant("Yes."),))

    def proposed(*template):
        worked = [row("Free?"), row("{{x}}?"), row("Is ann@example.com in?")]
        fields = {"template": template, "template_input": "question"}
        found = propose(prompt_proposers.propose_fixed_examples, worked=worked, **fields)
        return found.get("1 example as earlier turns")

    rules, asked = Message(role="system", content="Be kind."), user("{{tier}}: {{question}}")
    shown = proposed(rules, asked)
    assert shown.template == (rules, user("gold: Free?"), assistant("Yes."), asked)
    assert not proposed(*shown.template)
    assert not proposed(Message(role="system", content="{{tier}}"), user("{{question}}"))

    now = changed(shown, template=(rules, asked))
    assert prompt_proposers.only_adds_turns(now, shown)
    assert not prompt_proposers.only_adds_turns(now, changed(shown, prompt="More."))
    assert not prompt_proposers.only_adds_turns(now, changed(now, template=(rules, asked, asked)))


def test_examples_show_each_label_and_failures_first():
    worked = [task(f"thing {n}", assistant(f"kind{n % 10}")) for n in range(40)]
    failures = [(worked[37], attempt(assistant("no")))]
    found = propose(prompt_proposers.propose_fixed_examples, failures, worked)
    assert all(f"Answer: kind{n}" in found["10 examples in the prompt"].prompt for n in range(10))
    assert "thing 37" in found["3 examples in the prompt"].prompt


def test_answers_are_listed_only_if_they_are_labels():
    labelled = [task(f"thing {n}", assistant(f"kind{n % 2}")) for n in range(40)]
    [listed] = propose(prompt_proposers.propose_known_labels, worked=labelled).values()
    assert listed.prompt.endswith("nothing else: kind0, kind1.")
    free = [task(f"thing {n}", assistant(f"kind{n}")) for n in range(40)]
    assert not propose(prompt_proposers.propose_known_labels, worked=free)


def test_a_line_goes_into_a_templates_system_message():
    template = (Message(role="system", content="Plan: {{tier}}"), user("{{question}}"))
    now = Specialist(name="main", sampling=Sampling(), template=template)
    said = prompt_proposers.saying(now, "Be brief.")
    assert [each.content for each in said.template] == ["Plan: {{tier}}\nBe brief.", "{{question}}"]
    assert not said.prompt


@pytest.mark.slow
def test_an_erased_task_leaves_the_prompt_too(start, script, tmp_path):
    script.reply = learns_from_examples
    rows = [
        (f"{said} {digest(said)[:9]} {digest(said)[-9:]}", kind) for said, kind in sorting_rows(200)
    ]
    workspace = start(rows, checker="exact", settings='embedder = ""\ntasks = 32')
    workspace.improve(pasteable=True)
    theirs, *others = re.findall("Input: (.*)", only_the_prompt_changed(workspace))
    workspace.erase(data=write_csv(tmp_path / "gone.csv", [(theirs, dict(rows)[theirs])]))
    prompt = harness_of(workspace).default.prompt
    assert theirs not in prompt and all(each in prompt for each in others)
