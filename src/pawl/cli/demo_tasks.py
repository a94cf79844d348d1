"""The demo's tasks: requests to a household assistant, generated from patterns.

Sealed tasks have the wordings of practice, with values that practice never shows. So a gain on them
is not recall, but it says little of other wordings.
"""

import json
import random
import re
from dataclasses import dataclass
from typing import Any

PROMPT = "You are a household assistant. Call a tool, or decline if none fits."

# For each argument: the values for practice, then those for the sealed set.
_VALUES: dict[str, tuple[str, str]] = {
    "room": (
        "kitchen|bedroom|living room|garage|office|bathroom|dining room|basement|guest room",
        "hallway|attic|laundry room|nursery|porch",
    ),
    "state": ("on|off", "on|off"),
    "minutes": ("2|3|5|8|10|15|20|25|30|45|50|90", "4|7|12|14|35|40|75"),
    "degrees": ("16|18|19|20|22|23|25", "17|21|24|26"),
    "item": (
        "milk|eggs|brown rice|olive oil|coffee|dish soap|bananas|tomato paste|bread|green tea|"
        "batteries|paper towels|butter|frozen peas",
        "lemons|oat milk|light bulbs|black pepper|yogurt|tin foil",
    ),
    "to": (
        "Mum|Dad|my sister|the landlord|my boss|Grandma|the neighbour|my son",
        "my brother|the plumber|Grandpa|my daughter",
    ),
    "text": (
        "I am running late|dinner is ready|call me back|the keys are under the mat|see you at six|"
        "happy birthday|the parcel has arrived|we are out of milk|I will be home soon",
        "the train is delayed|the door is open|thanks for the flowers|I am on my way",
    ),
    "city": (
        "Paris|Tokyo|Cairo|Lima|New York|Berlin|Sydney|Toronto|Cape Town|Mumbai",
        "Oslo|Nairobi|Buenos Aires|Seoul|Lisbon",
    ),
    "subject": (
        "the pyramids|inflation|Mozart|volleyball|gravity|the Vikings|opera|algebra",
        "Napoleon|cricket|evolution|ballet",
    ),
}
_SCHEMAS: dict[str, dict[str, Any]] = {
    "state": {"type": "string", "enum": ["on", "off"]},
    "minutes": {"type": "integer"},
    "degrees": {"type": "integer"},
}
_OPENINGS = ("", "", "please ", "hey, ", "could you ", "ok, ", "now ")
_ENDINGS = ("", "", ".", " please", ", thanks", "!")


@dataclass(frozen=True)
class _Tool:
    name: str
    description: str
    patterns: tuple[str, ...]


_TOOLS = (
    _Tool(
        "set_light",
        "Turn a room's light on or off.",
        (
            "turn {state} the {room} light",
            "switch the {room} lights {state}",
            "lights {state} in the {room}",
            "turn the lamp in the {room} {state}",
            "put the {room} light {state}",
            "I want the lights {state} in the {room}",
            "{room} lamp {state}",
            "flip {state} the light in our {room}",
        ),
    ),
    _Tool(
        "set_timer",
        "Start a countdown.",
        (
            "set a timer for {minutes} minutes",
            "start a {minutes} minute timer",
            "count down {minutes} minutes",
            "ring in {minutes} minutes",
            "time {minutes} minutes for me",
            "I need an alert after {minutes} minutes",
            "give me a countdown of {minutes} minutes",
            "beep when {minutes} minutes are up",
        ),
    ),
    _Tool(
        "set_heating",
        "Set a room's temperature.",
        (
            "set the {room} to {degrees} degrees",
            "heat the {room} to {degrees}",
            "make it {degrees} degrees in the {room}",
            "change the {room} thermostat to {degrees}",
            "keep the {room} at {degrees}",
            "I'd like {degrees} degrees in the {room}",
            "warm up our {room} until it is {degrees}",
            "the {room} should be {degrees} degrees",
        ),
    ),
    _Tool(
        "add_to_list",
        "Add an item to the shopping list.",
        (
            "add {item} to the shopping list",
            "put {item} on my list",
            "remember to buy {item}",
            "note that we need {item}",
            "get {item} next time we shop",
            "we have run out of {item}",
            "write down {item} for the shops",
            "don't let me forget to pick up {item}",
        ),
    ),
    _Tool(
        "send_message",
        "Send a text message.",
        (
            "tell {to} that {text}",
            "text {to}: {text}",
            "send {to} a message saying {text}",
            "message {to} that {text}",
            "say {text} to {to}",
            "let {to} know that {text}",
            "write to {to} and say {text}",
            "a quick note for {to}: {text}",
        ),
    ),
    _Tool(
        "get_weather",
        "Get the weather in a city.",
        (
            "check the weather in {city}",
            "get the forecast for {city}",
            "see if it is raining in {city}",
            "find out how cold it is in {city}",
            "look up the {city} weather",
            "will I need an umbrella in {city}",
            "is it sunny in {city} today",
            "what is it like outside in {city}",
        ),
    ),
)

_NO_TOOL = _Tool(
    "",
    "Requests that no tool fits. Some use the words of those that one does.",
    (
        "tell me about {subject}",
        "what do you think of {subject}",
        "find a documentary on {subject}",
        "write three paragraphs on {subject}",
        "book a flight to {city}",
        "who is the mayor of {city}",
        "vacuum the {room}",
        "which company makes the best {item}",
    ),
)

QUESTIONS: dict[str, tuple[str, dict[str, Any]] | None] = {
    "Can we have the pantry light off?": ("set_light", {"room": "pantry", "state": "off"}),
    "Wake me in 22 minutes": ("set_timer", {"minutes": 22}),
    "Bring the study up to 27 degrees": ("set_heating", {"room": "study", "degrees": 27}),
    "We need to buy honey": ("add_to_list", {"item": "honey"}),
    "Tell my aunt that the cake is in the oven": (
        "send_message",
        {"to": "my aunt", "text": "the cake is in the oven"},
    ),
    "How hot is Madrid right now?": ("get_weather", {"city": "Madrid"}),
    "Who wrote Pride and Prejudice?": None,
    "Sell my old sofa": None,
}
"""Requests in new words, with the right call: one for each tool, and two that need none. They are
in no set, and the demo prints them all, however they come out."""


def tools() -> str:
    listed = []
    for tool in _TOOLS:
        keys = _keys(tool.patterns[0])
        properties = {key: _SCHEMAS.get(key, {"type": "string"}) for key in keys}
        parameters = {"type": "object", "properties": properties, "required": keys}
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        listed.append({"type": "function", "function": function})
    return json.dumps(listed, indent=2) + "\n"


def rows(count: int, *, sealed: bool) -> str:
    """OpenAI chat rows as JSON Lines, no two alike."""
    chance = random.Random(int(sealed))
    made: dict[tuple[str, ...], str] = {}
    while len(made) < count:
        tool = chance.choice((*_TOOLS, _NO_TOOL))
        pattern = chance.choice(tool.patterns)
        values = {key: chance.choice(_VALUES[key][sealed].split("|")) for key in _keys(pattern)}
        opening = "" if sealed else chance.choice(_OPENINGS)
        request = opening + pattern.format(**values) + chance.choice(_ENDINGS)
        request = request[0].upper() + request[1:] if chance.random() < 0.5 else request
        arguments = {k: int(v) if v.isdigit() else v for k, v in values.items()}
        function = {"name": tool.name, "arguments": json.dumps(arguments)}
        call = {"id": "call_0", "type": "function", "function": function}
        answer = {"role": "assistant", "tool_calls": [call] if tool.name else []}
        turns = [{"role": "user", "content": request}, answer]
        made[opening, pattern, *values.values()] = json.dumps({"messages": turns}) + "\n"
    return "".join(made.values())


def _keys(pattern: str) -> list[str]:
    return re.findall(r"{(\w+)}", pattern)
