"""Defines the forms of an export, and how much of a harness each can carry."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Literal, get_args

from pawl.agent import retrieval
from pawl.agent.agent import Agent
from pawl.agent.schemas import arguments_of, is_text
from pawl.agent.tool_calls import DelimitedCallParser, call_parser_for
from pawl.core import quotes
from pawl.core.executors import Prompt
from pawl.core.harness import Constraint, Equipment, Example, Examples, Harness, Specialist
from pawl.core.messages import Request, Tool, user
from pawl.core.quotes import spell_json
from pawl.core.record import Json, Record
from pawl.export.tools import RealTools

if TYPE_CHECKING:  # It imports transformers, which a pair on an endpoint is exported without.
    from pawl.engine.chat import ChatTokenizer

Form = Literal["peft", "merged", "gguf", "ollama", "vllm"]
FORMS: tuple[Form, ...] = get_args(Form)
SCRIPTED = ("peft", "merged")
"""These come with `example.py`. The others are served, and get one fixed request."""
MANIFEST = "export.json"
BASE_GGUF = "base.gguf"

_ENFORCED = {"gguf": ("labels", "json"), "ollama": ()}

_CARRIED = (
    "name",
    "description",
    "prompt",
    "template",
    "template_input",
    "template_form",
    "tools",
    "listing",
    "spelling",
    "examples",
    "constraint",
    "sampling",
    "routing",
    "allow",
    "thinking_tokens",
)
_NAMES = {"python": "Python tools", "servers": "MCP servers", "provider": "provider options"}


class Manifest(Record):
    """Says which pair an export's folder holds, and in which form."""

    version: Literal[1, 2]
    """In 1, the form `ollama` has the GGUF files of the form `gguf`. In 2, it has merged ones."""
    pair: str
    form: Form


def merged_gguf(specialist: str) -> str:
    """Returns the path, within an export for Ollama, of a specialist's model."""
    return f"models/{specialist}.gguf"


def carried(specialist: Specialist, form: Form) -> Specialist:
    """Returns the part of a specialist that runs in this form."""
    kept = _scripted_part(specialist)
    if form in SCRIPTED:
        return kept
    constraint = kept.constraint.model_copy(update={"shortlist": 0, "quoted": ()})
    if constraint.kind not in _ENFORCED.get(form, (constraint.kind,)):
        constraint = Constraint()
    return kept.model_copy(update={"examples": Examples(), "constraint": constraint})


def carried_harness(harness: Harness, form: Form) -> Harness:
    """Returns the part of a harness that runs in this form. The router always does."""
    parts = tuple(carried(specialist, form) for specialist in harness.specialists)
    equipment = _carried_equipment(harness.equipment)
    return harness.model_copy(update={"specialists": parts, "equipment": equipment})


def left_out(harness: Harness, form: Form, real: RealTools) -> dict[str, list[str]]:
    """Names what this form leaves out, for each specialist that loses anything."""
    found = {s.name: _left_out(harness, s, form, real) for s in harness.specialists}
    return {name: parts for name, parts in found.items() if parts}


def _left_out(harness: Harness, specialist: Specialist, form: Form, real: RealTools) -> list[str]:
    if harness.equipment.app:  # Its own code does what a script or a server would have to.
        return []
    parts = _not_scripted(specialist, harness.equipment)
    had, has = specialist.constraint, carried(specialist, form).constraint
    served, enforced = form not in SCRIPTED, had.kind == has.kind
    lost = {
        "filling of its template (your program does that)": specialist.template,
        "examples": served and specialist.examples.shown and specialist.examples.pool,
        "output constraint": not enforced,
        "shortlist of labels": enforced and had.shortlist != has.shortlist,
        "rule that arguments quote the user": enforced and had.quoted != has.quoted,
        "limit on thinking": form == "ollama" and specialist.thinking_tokens,
        "reading of calls from the reply's text": served
        and (specialist.tools or real.of(specialist)),
        "expansion of outlines to A2UI (outlines.py does that)": had.kind == "a2ui",
        "routing (route.py names the specialist)": served and len(harness.specialists) > 1,
    }
    return [*parts, *(part for part, is_lost in lost.items() if is_lost), *real.lost]


def _not_scripted(specialist: Specialist, equipment: Equipment) -> list[str]:
    """Names the parts that bear on an answer, and that even `example.py` leaves out."""
    plain, blank = _scripted_part(specialist), _carried_equipment(equipment)
    parts = [name for name, value in specialist if value != getattr(plain, name)]
    return parts + [_NAMES.get(n, n) for n, value in equipment if value != getattr(blank, n)]


def _scripted_part(specialist: Specialist) -> Specialist:
    return Specialist(**{name: getattr(specialist, name) for name in _CARRIED})


def _carried_equipment(given: Equipment) -> Equipment:
    """Keeps only the tool policy, which the exported tools have already passed."""
    return Equipment(allow=given.allow, safe=given.safe, files=given.files, env=given.env)


def flatten(specialist: Specialist, chat: "ChatTokenizer", real: Sequence[Tool]) -> Json:
    """Works out a specialist's prompt and grammar in advance, as JSON for a short script.

    `real` are the tools that Pawl would run for it.
    """
    specialist, dialect = _scripted_part(specialist), chat.dialect
    constraint, examples = specialist.constraint, specialist.examples
    # The user's program fills a template, and its file has the prompt in it.
    without = {"examples": Examples()} | (
        {"template": (), "prompt": ""} if specialist.template else {}
    )
    agent = Agent(specialist.model_copy(update=without), None, dialect, None)
    asking = Agent(specialist.model_copy(update={"examples": Examples()}), None, dialect, None)
    # An empty request has nothing to quote. In the grammar of the other, "x" marks the place.
    talks = [agent.begin(Request(messages=(user(text),)), [], real) for text in ("", "x")]
    plain, quoting = (agent.prompt(talk, 0) for talk in talks)
    tools = talks[0].tools
    speller = call_parser_for(specialist.spelling, dialect)
    voting = constraint.kind == "labels" and constraint.labels and constraint.shortlist
    limit = chat.thinking_limit(specialist.thinking_tokens)

    def turns_of(example: Example) -> list[Json]:
        # A template may need a call's result before the user speaks again.
        *turns, _ = chat.fitted([*asking.example_turns(example, talks[0]), user("")], ())[0]
        return [turn.for_template() for turn in turns]

    flat: Json = {
        "system": [message.for_template() for message in plain.messages[:-1]],
        "tools": [tool.to_openai() for tool in chat.fitted((), plain.tools)[1]] or None,
        "variables": chat.variables(limit),
        "opening": chat.after_template(limit, plain.native_calls),
        "thinking": None,
        "sampling": specialist.sampling.to_json(),
        **_grammars(plain, quoting),
        "calls": None,
        "labels": list(constraint.labels),
        "shortlist": constraint.shortlist if voting else 0,
        "ridge": bool(voting and examples.pool and constraint.votes_by_ridge),
        "voters": retrieval.VOTERS,
        "vote_scale": retrieval.VOTE_SCALE,
        "shown": examples.shown,
        "examples": [
            {"input": e.input, "turns": turns_of(e)}
            for e in (examples.pool if examples.shown or voting else ())
        ],
    }
    if limit and chat.thinking:
        flat["thinking"] = {
            "tokens": limit,
            "room": chat.thinking_room(plain),
            "mark": chat.thinking.mark,
            "closing": chat.closing(plain),
        }
    if tools:
        flat["calls"] = (
            asdict(speller.format) if isinstance(speller, DelimitedCallParser) else "lines"
        )
        flat["values_first"] = specialist.spelling == "spans"
        flat["text_arguments"] = {
            tool.name: [key for key, schema in arguments_of(tool).items() if is_text(schema)]
            for tool in tools
        }
        for talk in talks:
            talk.has_results = True
        flat["after_results"] = _grammars(*(agent.prompt(talk, 0) for talk in talks))
        flat["tool_turns"] = agent.native
    return flat


def _grammars(plain: Prompt, quoting: Prompt) -> Json:
    """Returns a reply's grammar, and its form with a place for the words that may be quoted."""
    if not quoting.grammar or quoting.grammar == plain.grammar:
        return {"grammar": plain.grammar, "quoting": None}
    form = {
        "grammar": quoting.grammar.rsplit(spell_json({"substring_chunks": ["x"]}), 1),
        "pieces": quotes.PIECE.pattern,
        "longest": quotes.MAX_QUOTABLE,
    }
    return {"grammar": plain.grammar, "quoting": form}
