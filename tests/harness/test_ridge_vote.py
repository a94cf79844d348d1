"""The vote for a shortlist of labels, when regression weighs it."""

import numpy as np
import pytest

from pawl.agent.agent import Agent
from pawl.core.executors import Capabilities
from pawl.core.harness import Constraint, Example, Examples, ModelRef, Sampling, Specialist
from pawl.core.messages import Request, assistant, user

LABELS = ("fee", "pending", "lost")
# Near copies of one example, which share more of the request's words than the right one does.
COPIES = [
    (f"why is my card payment to the shop still pending {'so ' * n}", "pending") for n in range(6)
]
ROWS = [*COPIES, ("my payment had an extra fee", "fee"), ("i lost my phone", "lost")]


def example(text, label):
    return Example(input=text, answer=assistant(label))


def agent(rows=ROWS, vote="ridge", share=1.0, embedder=None):
    model = embedder and ModelRef(id="e", sha256="e")
    part = Specialist(
        name="a",
        sampling=Sampling(),
        examples=Examples(pool=tuple(example(*row) for row in rows), embedder=model),
        constraint=Constraint(kind="labels", labels=LABELS, shortlist=share, vote=vote),
    )
    return Agent(part, None, Capabilities(), lambda _: embedder)


def allowed(made, text, own=()):
    [near] = made.nearest([Request(messages=(user(text),))])
    return made.allowed_labels([*own, *near])


def test_copies_of_one_example_do_not_outvote_a_nearer_one():
    class Angles:
        def embed(self, texts):
            angles = [{"asked": 0, "nearer": -0.4}.get(text, 0.6) for text in texts]
            return np.array([[np.cos(a), np.sin(a)] for a in angles], np.float32)

    rows = [("nearer", "fee"), *[("copy", "pending")] * 9]
    assert allowed(agent(rows, "plain", embedder=Angles()), "asked") == ["pending"]
    assert allowed(agent(rows, "ridge", embedder=Angles()), "asked") == ["fee"]


def test_with_no_embedder_it_reads_a_misspelt_word():
    assert allowed(agent(), "telephones") == ["lost"]
    assert allowed(agent(vote="plain"), "telephones") != ["lost"]


def test_an_example_decides_its_own_request_while_it_is_in_the_pool():
    text = "why is my card payment to the shop so dear"
    assert allowed(agent([*ROWS, (text, "fee")]), text) == ["fee"]
    assert allowed(agent(), text) == ["pending"]


def test_a_users_own_correction_votes_by_its_similarity():
    text, correction = "is my card payment pending", example("is a payment pending", "fee")
    assert allowed(agent(), text, [(correction, 0.9)]) == ["fee"]
    assert allowed(agent(), text, [(correction, 0.1)]) == ["pending"]


@pytest.mark.parametrize("text", ["", "zzz", "x " * 5000], ids=len)
@pytest.mark.parametrize("rows", [ROWS, ROWS[:1], [("", "fee")], [("a", "no such label")]])
def test_some_label_is_always_allowed(rows, text):
    assert allowed(agent(rows), text)


def test_a_stored_harness_keeps_its_plain_vote_and_its_digest():
    stored = b'{"kind":"labels","labels":["a"],"shortlist":1.0}'
    constraint = Constraint.model_validate_json(stored)
    assert (constraint.votes_by_ridge, constraint.to_bytes()) == (False, stored)
