"""The specimen's workspaces on what a user wrote: an environment, an application and a template."""

import json
import re
from contextlib import closing

from pawl import Workspace
from tests.formats import stand_ins

NAMES = ("till", "agent", "faq")

_ENVIRONMENT = '''\
from pawl import Scenario


class Till(Scenario):
    def __init__(self, seed, difficulty):
        self.bill, self.paid = seed, []
        self.request, self.tools = f"Settle bill {seed}.", [self.pay]

    def pay(self, bill: int) -> str:
        """Pay a bill."""
        self.paid.append(bill)
        return "Paid."

    def score(self, answer):
        return self.paid == [self.bill]

    def solution(self):
        return [{"name": "pay", "arguments": {"bill": self.bill}}, "I paid it."]
'''
_APPLICATION = """\
from openai import OpenAI


def answer(input, prompts):
    said = [{"role": "system", "content": prompts["desk"]}, {"role": "user", "content": input}]
    reply = OpenAI().chat.completions.create(model="any", messages=said)
    return reply.choices[0].message.content.upper()
"""


def make(root, inputs, script):
    usual, script.reply = script.reply, reply
    _till(root)
    _agent(root, inputs)
    script.reply = usual
    _faq(root, inputs)


def reply(prompt):
    """With any adapter, it pays a bill and repeats an order's number."""
    text = "\n".join(message.text() for message in prompt.messages)
    found = re.findall(r"(bill|order) (\d+)", text)
    if not (prompt.adapter and found):
        return "I cannot help with that."
    kind, number = found[-1]
    if kind == "order":
        return f"order {number} is on its way"
    if "Paid." in prompt.messages[-1].content:
        return "I paid it."
    if '"arguments"' in (prompt.grammar or ""):
        return json.dumps({"name": "pay", "arguments": {"bill": int(number)}})
    return f"pay\nbill: {number}"


def _till(root):
    (root / "till.py").write_text(_ENVIRONMENT)
    with _begin(root, "till", env=f"{root}/till.py:Till", draw=100, teach=10) as work:
        assert work.improve()[0].released


def _agent(root, inputs):
    (root / "code" / "prompts").mkdir(parents=True)
    (root / "code" / "prompts" / "desk.txt").write_text("Say where the order is.\n")
    (root / "code" / "agent.py").write_text(_APPLICATION)
    rows = (f"Where is order {n}?,ORDER {n} IS ON ITS WAY\n" for n in range(100, 200))
    (data := inputs / "orders.csv").write_text("question,answer\n" + "".join(rows))
    options = {"app": f"{root}/code/agent.py:answer", "prompts": root / "code" / "prompts"}
    with _begin(root, "agent", data=data, checker="exact", **options) as work:
        assert work.improve()[0].released


def _faq(root, inputs):
    rows = (
        f"Shelf {n} holds tea.,Item {n}?,right Shelf {n} holds tea. Item {n}?\n" for n in range(100)
    )
    (data := inputs / "faq.csv").write_text("context,question,answer\n" + "".join(rows))
    (template := inputs / "template.txt").write_text("{{context}} {{question}}")
    said = [
        {"role": "system", "content": "right"},
        {"role": "user", "content": template.read_text()},
    ]
    (better := inputs / "messages.json").write_text(json.dumps(said))
    with closing(stand_ins.endpoint()) as server:
        options = {"endpoint": server.url, "model": "own", "checker": "exact", "prompt": template}
        with Workspace.init(root / "faq", data, **options) as work:
            assert work.release(work.commit(prompt=better)).verdict == "pass"


def _begin(root, name, **options):
    Workspace.init(root / name, base=root / "base", **options).close()
    text = (file := root / name / "pawl.toml").read_text()
    file.write_text(text.replace(json.dumps(str(root / "base")), '"../base"') + 'embedder = ""\n')
    return Workspace(root / name)
