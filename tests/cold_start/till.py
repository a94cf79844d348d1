"""A small environment, and replies that solve it."""

import json
import re

SOURCE = '''
import random
from pawl import Scenario

class Till(Scenario):
    def __init__(self, seed, difficulty):
        self.bill, self.paid = 1000 + seed % 9000, []
        self.request, self.tools = f"Pay bill {self.bill}.", [self.look_up, self.pay]

    def look_up(self, bill: int) -> str:
        """Says what a bill comes to."""
        return f"{bill % 97} cents"

    def pay(self, cents: int) -> str:
        """Pays."""
        self.paid.append(cents)
        return "paid"

    def score(self, answer):
        return self.paid == [self.bill % 97]

class Game(Till):
    done = False

    def pay(self, cents: int) -> str:
        """Pays."""
        self.done = True
        return super().pay(cents)

    def is_terminal(self):
        return self.done

    def valid_actions(self):
        return [{"name": "look_up"}, {"name": "pay"}]
'''


def bill_in(messages):
    return int(re.findall(r"bill (\d+)", " ".join(m.content for m in messages))[-1])


def calls_for(bill):
    return [("look_up", {"bill": bill}), ("pay", {"cents": bill % 97})]


def solve(prompt):
    """Writes the next right reply, as JSON or as lines."""
    step = sum(message.role == "assistant" for message in prompt.messages)
    if step >= 2 or "Pay bill" not in repr(prompt.messages):
        return "Paid."
    name, arguments = calls_for(bill_in(prompt.messages))[step]
    if "tool_name\nargument" in prompt.messages[0].content:
        return "\n".join([name, *(f"{key}: {value}" for key, value in arguments.items())])
    return json.dumps({"name": name, "arguments": arguments})


def transcript(bill, request=None):
    messages = [{"role": "user", "content": request or f"Pay bill {bill}."}]
    for (name, arguments), result in zip(
        calls_for(bill), (f"{bill % 97} cents", "paid"), strict=True
    ):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": name, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": name, "content": result})
    return {"messages": [*messages, {"role": "assistant", "content": "Paid."}]}
