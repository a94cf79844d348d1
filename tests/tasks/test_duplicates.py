import itertools
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.tasks.duplicates import duplicate_pairs

INSTRUCTION = "Read the message below with care, and say which team should answer it. " * 9


def joined(*texts):
    return {frozenset(pair) for pair in duplicate_pairs(texts) if pair[0] != pair[1]}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Where is my card?", "  where is my CARD"),
        ("I can't top-up", "I can’t topup!"),
        ("Book room 4, at 7pm.", "book room4 at 7 pm"),
        ("Hello", "ｈｅｌｌｏ。"),
        ("Cancel the transfer to my landlord", "Please cancel transfer to my landlord, thanks"),
        ("Cancel the transfer to my landlord", "Cancel the tranfser to my landlord"),
        ("Cancel the transfer to my landlord", "Cancel teh transfer to my landlord"),
        ("Cancel the transfer to my landlord", "Please cancel the transfer to my landlore"),
        ("Où est ma carte bancaire", "Ou est ma carte bancaire ?"),
        (INSTRUCTION + "My parcel is late", INSTRUCTION + "my parcle is late."),
    ],
)
def test_one_request_typed_in_two_ways(a, b):
    assert joined(a, b) == joined(b, a) == {frozenset({0, 1})}


@pytest.mark.parametrize(
    "texts",
    [
        ["set an alarm for 7", "set an alarm for 8", "set an alarm for seven"],
        ["it is 1.5", "it is 15", "it is -15", "it is 1 5", "it is .15", "it is 15%"],
        ["what is 2+3", "what is 2-3", "what is 2 * 3", "what is 2/3", "what is 23"],
        ["teach me some C", "teach me some C++", "teach me some C#"],
        ["turn the lights on", "turn the lights off", "do not turn the lights on"],
        ["fly from Oslo to Rome", "fly from Rome to Oslo"],
        ["the weather in Iran", "the weather in Iraq"],
        ["who are you", "who is it"],
        ["horse", "house", "?", "!", "👍", "👎", "我要买票", "我要卖票", "काम", "कम"],
        [INSTRUCTION + "My parcel is late", INSTRUCTION + "My parcel is lost"],
    ],
)
def test_a_word_or_number_makes_another_request(texts):
    assert not joined(*texts)


def test_two_words_near_a_third_are_not_each_other():
    common = [f"this is a test {n}" for n in range(5)]
    assert not joined("show weather in GA", "show weather in LA", "show weather", *common)


def test_templates_do_not_chain():
    codes = ["".join(code) for code in itertools.product(string.ascii_lowercase[:8], repeat=3)]
    brackets = ["".join(row) for row in itertools.product("()", repeat=7)]
    facts = itertools.product(["Mill", "Eagle"], ["yes", "no"], range(1, 6), ["low", "high"])
    assert not joined(*(f"look up the order ref{code}" for code in codes))
    assert not joined(*(f"Are these brackets balanced? {row}" for row in brackets))
    assert not joined(*(f"name[{a}], kids[{b}], stars[{c}], price[{d}]" for a, b, c, d in facts))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text())
def test_any_text_is_its_own_duplicate(text):
    assert joined(text, f"\n{text}\n") == {frozenset({0, 1})}


def test_a_typo_is_found_after_a_long_shared_instruction():
    instruction = " ".join(f"{letter}at" for letter in string.ascii_lowercase) * 2 + ".\n"
    rows = [f"{instruction}The cat ate parcel {n}" for n in range(60)]
    assert joined(*rows, f"{instruction}The cat ate parcle 7") == {frozenset({7, 60})}
