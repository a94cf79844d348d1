"""Where a turn goes when its caller brings tools."""

from functools import cache

import pytest

from pawl.agent.routing.router import Router
from pawl.core.harness import Routing
from pawl.core.messages import Call, Message, Request, Tool, assistant, user
from tests.mixture.test_router import BAKE, FEES, HARNESS, part

ODD = "who wrote the longest novel of modern Europe"
SEARCH = Tool(name="search", description="Searches the web.")
TIMES = Tool(name="howLongToBake", parameters={"properties": {"salmon": {}}})


@cache
def router(version=2):
    return Router(HARNESS.model_copy(update={"router": Routing(version=version)}), None, None)


def routed(tools, *messages, by=None, pin=""):
    said = tuple(user(each) if isinstance(each, str) else each for each in messages)
    return (by or router()).route(Request(messages=said, tools=tuple(tools)), pin).specialist


def test_a_turn_that_fits_nobody_goes_to_the_specialist_that_calls_tools():
    assert (routed([], ODD), routed([SEARCH], ODD)) == ("general", "weather")


def test_anothers_turn_moves_only_if_it_is_about_a_tool():
    assert routed([SEARCH], BAKE) == "kitchen"
    assert routed([SEARCH, TIMES], BAKE) == "weather"
    assert routed([SEARCH, TIMES], FEES) == "bank"


def test_the_result_and_a_follow_up_return_to_whoever_called():
    call = assistant(calls=(Call(name="search", arguments={}),))
    turn = (ODD, call, Message(role="tool", content=FEES))
    assert routed([SEARCH], *turn) == "weather"
    assert routed([SEARCH], *turn, assistant("Proust."), "why is that") == "weather"


@pytest.mark.parametrize("said", ["try again", "do it again", "why is that"])
def test_a_follow_up_is_not_drawn_by_the_wording_of_a_description(said):
    wordy = Tool(name="lookup", description="Do not try it again. Why? That is slow.")
    assert routed([wordy], BAKE, assistant("An hour."), said) == "kitchen"


def test_the_pairs_own_tools_and_a_pin_change_nothing():
    assert routed([Tool(name="forecast")], ODD) == "general"
    assert routed([SEARCH], ODD, pin="bank") == "bank"


def test_with_no_specialist_that_calls_tools_the_words_decide():
    harness = router().harness.with_specialist(part("weather", description="Rain"))
    assert routed([SEARCH], ODD, by=Router(harness, None, None)) == "general"


def test_a_stored_router_reads_no_tools():
    assert routed([SEARCH], ODD, by=router(1)) == "general"


@pytest.mark.parametrize("parameters", [{"properties": 3}, {"properties": {"a": True, "": None}}])
def test_any_schema_and_an_empty_turn_have_a_route(parameters):
    odd = [Tool(name="_", parameters=parameters)]
    assert routed(odd, BAKE) == "kitchen"
    assert routed(odd, BAKE, assistant("Ten minutes."), "") in HARNESS.names
