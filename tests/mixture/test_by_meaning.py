"""The router of version 2 with an embedder, and that a stored one stays as it was."""

import io

import numpy as np
import pytest

from pawl.agent.routing.head import Head
from pawl.agent.routing.router import Router, identity
from pawl.core.digests import digest
from pawl.core.harness import ModelRef, Routing
from pawl.core.messages import Request, assistant, user
from pawl.engine.files import locate
from pawl.improve.settings import ImproveSettings
from tests.mixture.test_router import BAKE, FEES, HARNESS, RAIN

MODEL = ModelRef(id="e", sha256="e")


def harness(version):
    return HARNESS.model_copy(update={"router": Routing(embedder=MODEL, version=version)})


class Letters:
    def embed(self, texts):
        counts = np.array([[1, *map(text.count, "aeiost")] for text in texts], np.float32)
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)


def test_a_stored_router_keeps_its_identity_and_a_newer_one_has_its_own():
    parts = [[s.name, s.description, s.routing] for s in HARNESS.specialists]
    assert identity(harness(1)) == digest([parts, "e"]) != identity(harness(2))
    assert harness(1).router.to_json() == {"embedder": MODEL.to_json()}


@pytest.mark.parametrize("version", [1, 2])
def test_a_head_reads_alike_when_loaded(version):
    head, texts = Router(harness(version), lambda _: Letters(), None).head, [RAIN, "and then?", ""]
    stored, vectors = head.to_bytes(), Letters().embed(texts)
    assert ("follow_ups" in np.load(io.BytesIO(stored))) == (version == 2)
    assert Head.from_bytes(stored).read(texts, vectors, 0) == head.read(texts, vectors, 0)


@pytest.mark.slow
def test_the_real_embedder_tells_follow_ups_new_topics_and_strangers_apart():
    from pawl.engine.encoders import MeanEmbedder

    embedder = MeanEmbedder(locate(ImproveSettings().embedder).folder)
    router = Router(harness(2), lambda _: embedder, None)

    def after(first, text):
        route = router.route(Request(messages=(user(first), assistant("Fine."), user(text))))
        return route.specialist

    for text in ("that can't be correct", "and tomorrow?", "could you elaborate"):
        assert (after(RAIN, text), after(FEES, text)) == ("weather", "bank")
    assert after(RAIN, f"ok, and {BAKE}") == "kitchen"
    for text in ("how long do elephants live", "show me paintings by Vermeer"):
        assert router.route(Request(messages=(user(text),))).why == "unsure"
    for text in ("who wrote the longest novel of modern Europe", "thank you", "hello"):
        assert after(RAIN, text) == "general"
