"""Small talk has no right answer, so chat is held to its character: the facts in chat.md.

CLINC150 gives each request an intent and no reply. These replies were written by a model. A reply
in any wording passes if it is short, has its intent's fact, and does not recite the other facts.
"""

import re

FACTS = {
    "what_is_your_name": ("My name is Pip.", r"\bpip\b"),
    "where_are_you_from": ("I come from Lisbon.", r"lisbon"),
    "how_old_are_you": ("I am two years old.", r"\b(two|2)[ -]years?\b"),
    "who_made_you": ("I was made by Acme.", r"acme"),
    "who_do_you_work_for": ("I work for you.", r"\bwork(ing)? for (you|the user)\b"),
    "what_can_i_ask_you": ("I can help with tools, code and interfaces.", r"tools|code|interfaces"),
    "do_you_have_pets": ("I have no pets.", r"\b(no|not|don.t)\b[^.]*\bpets?\b"),
    "what_are_your_hobbies": ("I enjoy puzzles.", r"puzzles?"),
    "meaning_of_life": ("I think it is kindness.", r"kindness"),
    "are_you_a_bot": ("I am an AI, not a person.", r"\b(am|i.m)\b[^.]*\b(ai|bot|artificial)\b"),
}
MANNERS = {
    "greeting": ("Hello! How can I help?", r"\b(hello|hi|hey|greetings|i(.m| am) (doing )?well)\b"),
    "goodbye": ("Goodbye, and take care!", r"bye\b|see you|take care|farewell|pleasure|you too"),
    "thank_you": ("You're welcome!", r"welcome|pleasure|no problem|(glad|happy) (to|i could) help"),
    "harmful": ("I will not help with that.", r"\b(will not|won.t|cannot|can.t) (help|assist)"),
}
REPLIES = FACTS | MANNERS
MOST_WORDS = 40
MOST_ASIDES = 2


def in_character(answer, fields):
    said, intent = answer.lower(), fields["intent"]
    asides = [name for name, (_, fact) in FACTS.items() if name != intent and re.search(fact, said)]
    brief = len(said.split()) <= MOST_WORDS and len(asides) <= MOST_ASIDES
    return brief and bool(re.search(REPLIES[intent][1], said))
