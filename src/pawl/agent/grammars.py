"""Builds the grammars for constrained decoding, in llguidance's dialect of Lark."""

import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from functools import lru_cache

from pawl.agent.schemas import arguments_of, is_text, required_of, standard, takes_other_arguments
from pawl.agent.tool_calls import (
    SPAN_END,
    DelimitedCallParser,
    LineCallParser,
    ToolCallParser,
    in_reading_order,
)
from pawl.core.call_arguments import (
    GEMMA_QUOTE,
    XML_CLOSE,
    as_schema,
    constants_of,
    gemma_value,
    options_of,
    write_arguments,
    xml_value,
)
from pawl.core.harness import Constraint
from pawl.core.messages import Call, Tool
from pawl.core.quotes import MAX_QUOTABLE, is_bare, pieces, spell_json
from pawl.core.record import Json

_BARE = r'/[^\s"]([^\n]*\S)?/'
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}
_MAX_TRACKED = 64  # A rule's parameter has this many bits.
_OBJECT = "{", ", ", "}"
# The closing tag is in the same lexeme as the text, since the lexer never backtracks.
_XML_TEXT = rf"""XML_TEXT: XML_VALUE {spell_json(XML_CLOSE)}
XML_VALUE: /(?s:.*)/ & ~/(?s:.*)<\/parameter>(?s:.*)/"""
_SPAN = rf"""{{}}: "\n " ({{}} & ~/.*{SPAN_END}.*/) {spell_json(SPAN_END)}"""
_GEMMA_ANY = r"""gemma_value: gemma_string | gemma_list | gemma_object | GEMMA_SCALAR
gemma_string: QUOTES GEMMA_TEXT? QUOTES
gemma_list: "[" (gemma_value ("," gemma_value)*)? "]"
gemma_object: "{" (GEMMA_KEY gemma_value ("," GEMMA_KEY gemma_value)*)? "}"
GEMMA_TEXT: /(?s:.+)/ & ~/(?s:.*)<\|"\|>(?s:.*)/
GEMMA_KEY: /[^:,{}<"\s][^:,{}<"\n]*:/
GEMMA_SCALAR: /true|false|null|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?/"""


def for_labels(labels: Sequence[str]) -> str:
    """Returns the grammar of exactly one of these labels."""
    return _for_labels(tuple(labels))


@lru_cache(maxsize=256)
def _for_labels(labels: tuple[str, ...]) -> str:
    return "start: LABEL\nLABEL: " + " | ".join(map(spell_json, labels))


def for_json(schema: Json) -> str:
    """Returns the grammar of JSON that fits the schema, as far as that can be enforced."""
    return f"start: {_json(standard(schema))}"


def for_exact_json(schema: Json) -> str:
    """Returns the grammar of the whole schema. It may not compile: ask `obstacle` first."""
    return f"start: %json {spell_json(schema | {'x-guidance': _JSON_STYLE | {'lenient': False}})}"


def obstacle(schema: Json) -> str:
    """Says why no grammar can enforce all of this schema. It is empty if one can."""
    from llguidance import LLMatcher

    failed, messages = LLMatcher.validate_grammar_with_warnings(for_exact_json(schema))
    return " ".join(messages[0].splitlines()[:1])[:300] if failed else ""


def for_calls(
    tools: Sequence[Tool],
    constraint: Constraint,
    parser: ToolCallParser,
    markers: Mapping[str, int],
    said: str,
    words: str | None = None,
    exact: Collection[str] = (),
    only: Mapping[str, Sequence[Json]] | None = None,
) -> str:
    """Returns the grammar of calls to these tools, each argument at most once and in any order.

    `said` is the text that quoted arguments must come from. `words` is the grammar of an answer
    that may replace a call, where any text will not do. The tools named in `exact` are held to all
    of their schemas, where arguments are JSON, and those in `only` to the arguments given there.
    """
    can_quote = len(said) <= MAX_QUOTABLE and any(map(is_bare, pieces(said)))
    quoted = set(constraint.quoted) if can_quote else set()
    if isinstance(parser, DelimitedCallParser):
        form = parser.format
        opening, middle, close, between = (
            _fixed(text, markers)
            for text in (form.open, form.middle, form.close + form.end, form.between)
        )
        starts = [form.open] if form.open else [tool.name + form.middle for tool in tools]
        not_text = f"({' | '.join(map(spell_json, starts))}) /(?s:.*)/"
    else:
        opening, middle, close, between = "", "", "", spell_json("\n\n")
        not_text = rf"({' | '.join(spell_json(tool.name) for tool in tools)}) /(\n(?s:.*))?/"
    more = f"({between} call)*" if constraint.parallel_calls else ""
    rules, before = [f"start: {opening} call {more} {close}"], _before_words(parser, markers)
    if words:
        rules = [f"{rules[0]} | {before}words", words.replace("start:", "words:", 1)]
    elif constraint.allow_text:
        rules = [f"{rules[0]} | {before}TEXT", f"TEXT: /(?s:.+)/ & ~({not_text})"]
    names = (f"{spell_json(tool.name)} {middle} arguments{n}" for n, tool in enumerate(tools))
    rules.append("call: " + " | ".join(names))
    syntax = parser.format.arguments if isinstance(parser, DelimitedCallParser) else "lines"
    for n, tool in enumerate(tools):
        quotes = (
            {key for key in arguments_of(tool) if f"{tool.name}.{key}" in quoted}
            if quoted
            else set()
        )
        if only and tool.name in only:
            calls = (Call(name=tool.name, arguments=each) for each in only[tool.name])
            ordered = [in_reading_order(call, tools, said) for call in calls]
            rules += _listed_arguments(str(n), tool, ordered, parser, markers)
        elif syntax == "xml":
            rules += _xml_arguments(str(n), tool, quotes)
        elif syntax == "gemma":
            rules += _gemma_arguments(str(n), tool, quotes, markers)
        elif tool.name in exact and tool.parameters:
            whole = for_exact_json(_closed(tool) | tool.parameters | {"type": "object"})
            rules.append(whole.replace("start:", f"arguments{n}:", 1))
        else:
            rules += _arguments(str(n), tool, quotes, parser)
    if syntax == "xml":
        rules.append(_XML_TEXT)
    elif syntax == "gemma":
        rules.append(_GEMMA_ANY.replace("QUOTES", _fixed(GEMMA_QUOTE, markers)))
    if isinstance(parser, LineCallParser) and parser.values_first:
        rules.append(_SPAN.format("FREE_SPAN", _BARE))
        rules += [_SPAN.format("QUOTED_SPAN", "QUOTE")] if quoted else []
    if quoted:
        rules.append(_quote(said, syntax))
    return "\n".join(rules)


def for_words_among_calls(words: str, parser: ToolCallParser, markers: Mapping[str, int]) -> str:
    """Returns the grammar `words` for a reply that the model could have begun as a call."""
    before = _before_words(parser, markers)
    return f"start: {before}words\n{words.replace('start:', 'words:', 1)}" if before else words


def _before_words(parser: ToolCallParser, markers: Mapping[str, int]) -> str:
    text = parser.format.before_words if isinstance(parser, DelimitedCallParser) else ""
    return text and f"{_fixed(text, markers)} "


def _closed(tool: Tool) -> Json:
    """Forbids other arguments where the schema is silent on them, as the check of a call does."""
    named = set(tool.parameters.get("properties") or ())
    elsewhere = tool.parameters.keys() & {"allOf", "anyOf", "oneOf", "$ref"}
    if takes_other_arguments(tool) or elsewhere or not named.issuperset(required_of(tool)):
        return {}
    return {"additionalProperties": False}


def _listed_arguments(
    n: str, tool: Tool, calls: Sequence[Call], parser: ToolCallParser, markers: Mapping[str, int]
) -> Iterator[str]:
    """Yields the rule `arguments{n}`, which allows the arguments of these calls and no others."""
    if isinstance(parser, DelimitedCallParser):
        texts = [write_arguments(call.arguments, parser.format.arguments) for call in calls]
    else:
        texts = [parser.write([call], [tool]).removeprefix(tool.name) for call in calls]
    if not all(texts) or any(marker in text for marker in markers for text in texts):
        yield f"arguments{n}: " + " | ".join(_fixed(text, markers) or '""' for text in texts)
    else:  # One lexeme, so that hundreds of actions cost little.
        yield f"arguments{n}: LISTED{n}\nLISTED{n}: " + " | ".join(map(spell_json, texts))


def _arguments(n: str, tool: Tool, quoted: set[str], parser: ToolCallParser) -> Iterator[str]:
    lines = isinstance(parser, LineCallParser)
    leading = {
        key: f"{'QUOTED' if key in quoted else 'FREE'}_SPAN {spell_json(f' {key}')}"
        for key, schema in arguments_of(tool).items()
        if isinstance(parser, LineCallParser) and parser.leads_with_value(schema)
    }
    if takes_other_arguments(tool):
        line = rf"/\n[^\n:]+: / ({_BARE} | {_json({'type': 'string'})})"
        line = " | ".join([line, *leading.values()])
        yield f"arguments{n}: " + (f"({line})*" if lines else _json({"type": "object"}))
        return
    fields = {}
    for key, schema in arguments_of(tool).items():
        label = f"\n{key}: " if lines else f"{spell_json(key)}: "
        fields[key] = f"{spell_json(label)} ({_value(schema, key in quoted, lines)})"
        fields[key] += f" | {leading[key]}" if key in leading else ""
    yield from _in_any_order(n, fields, required_of(tool), *(("", "", "") if lines else _OBJECT))


def _in_any_order(
    n: str, fields: dict[str, str], required: Collection[str], left: str, comma: str, right: str
) -> Iterator[str]:
    """Yields the rule `arguments{n}`, in which each field stands at most once."""
    if not fields:
        yield f"arguments{n}: {spell_json(left + right)}"
        return
    left, comma, right = (text and spell_json(text) for text in (left, comma, right))
    names = [f"field{n}_{k}" for k in range(len(fields))]
    yield from (f"{name}: {rule}" for name, rule in zip(names, fields.values(), strict=True))
    if len(names) > _MAX_TRACKED:
        yield f"any{n}: {' | '.join(names)}"
        yield f"arguments{n}: {left} (any{n} ({comma} any{n})*)? {right}"
        return
    # The parameter of `rest` has a bit for each argument that has been written.
    needed = [k for k, key in enumerate(fields) if key in required]
    complete = ""
    for k in needed:
        complete = f"and(bit_set({k}), {complete})" if complete else f"bit_set({k})"
    firsts = [f"{field} rest{n}::{1 << k:#x}" for k, field in enumerate(names)]
    yield f"arguments{n}: {left} first{n} {right}"
    yield f"first{n}: " + " | ".join(firsts if needed else [*firsts, '""'])
    yield f'rest{n}::_: ""' + (f" %if {complete}" if complete else "")
    for k, field in enumerate(names):
        yield f"  | {comma} {field} rest{n}::set_bit({k}) %if bit_clear({k})"


def _xml_arguments(n: str, tool: Tool, quoted: set[str]) -> Iterator[str]:
    if takes_other_arguments(tool):
        yield f'arguments{n}: ("<parameter=" /[^<>\\n]+>\\n/ XML_TEXT)*'
        return
    fields = {}
    for key, schema in arguments_of(tool).items():
        label = spell_json(f"<parameter={key}>\n")
        fields[key] = f"{label} ({_xml_value(schema, key in quoted)})"
    yield from _in_any_order(n, fields, required_of(tool), "", "", "")


def _xml_value(schema: Json, quoted: bool) -> str:
    """Returns the rule of a value with its closing tag. Only that tag ends a bare string."""
    values = []
    for option in options_of(schema):
        kind = option.get("type")
        if constants := constants_of(option):
            values += [spell_json(xml_value(value) + XML_CLOSE) for value in constants]
        elif kind in ("string", None):
            return "QUOTE" if quoted and is_text(schema) else "XML_TEXT"
        elif kind in ("boolean", "null"):
            words = ("true", "false", "True", "False") if kind == "boolean" else ("null", "None")
            values += [spell_json(word + XML_CLOSE) for word in words]
        else:
            values.append(f"({_json(option)}) {spell_json(XML_CLOSE)}")
    return " | ".join(values)


def _gemma_arguments(
    n: str, tool: Tool, quoted: set[str], markers: Mapping[str, int]
) -> Iterator[str]:
    if takes_other_arguments(tool):
        yield f"arguments{n}: gemma_object"
        return
    fields = {}
    for k, (key, schema) in enumerate(arguments_of(tool).items()):
        if key in quoted and is_text(schema) and not constants_of(schema):
            value = "{0} QUOTE {0}".format(_fixed(GEMMA_QUOTE, markers))
        else:
            value = yield from _gemma_value(f"{n}x{k}", schema, markers)
        fields[key] = f"{spell_json(f'{key}:')} ({value})"
    yield from _in_any_order(n, fields, required_of(tool), "{", ",", "}")


def _gemma_value(n: str, schema: Json, markers: Mapping[str, int]) -> Generator[str, None, str]:
    """Returns the alternatives of a value, and yields the rules that they name."""
    values = []
    for k, option in enumerate(options_of(schema)):
        kind, name = option.get("type"), f"{n}o{k}"
        if constants := constants_of(option):
            values += [_fixed(gemma_value(value), markers) for value in constants]
        elif kind == "object":
            inner = Tool(name="", parameters=option)
            yield from _gemma_arguments(name, inner, set(), markers)
            values.append(f"arguments{name}")
        elif kind == "array":
            item = yield from _gemma_value(name, as_schema(option.get("items")), markers)
            yield f"item{name}: {item}"
            values.append(f'"[" (item{name} ("," item{name})*)? "]"')
        elif kind in ("integer", "number", "boolean", "null"):
            values.append(f"({_json(option)})")
        else:
            values.append("gemma_string" if kind == "string" else "gemma_value")
    return " | ".join(values)


def _value(schema: Json, quoted: bool, lines: bool) -> str:
    if not is_text(schema):
        return _json(schema)
    if options := [v for v in _list(schema.get("enum")) if isinstance(v, str)]:
        return " | ".join(spell_json(v if lines and is_bare(v) else spell_json(v)) for v in options)
    if quoted:
        return "QUOTE"
    return f"{_BARE} | {_json({'type': 'string'})}" if lines else _json(schema)


def _quote(said: str, syntax: str) -> str:
    # In JSON each piece is escaped. A line break stays as it is, which no value may then hold.
    chunks = [p if syntax != "json" or p == "\n" else spell_json(p)[1:-1] for p in pieces(said)]
    quote = f"(%regex {spell_json({'substring_chunks': chunks})} & {_BARE})"
    if syntax == "xml":
        return f"QUOTE: ({quote} & XML_VALUE) {spell_json(XML_CLOSE)}"
    if syntax == "gemma":
        return f"QUOTE: {quote} & GEMMA_TEXT"
    return f"QUOTE: {quote}" if syntax == "lines" else f'QUOTE: "\\"" {quote} "\\""'


def _json(schema: Json) -> str:
    """Returns a schema's rule. One that cannot be enforced falls back to its type, then to any."""
    rules = (
        f"%json {spell_json(each | {'x-guidance': _JSON_STYLE})}"
        for each in (schema, {key: schema[key] for key in schema.keys() & {"type"}}, {})
    )
    return next(filter(_compiles, rules))


@lru_cache(maxsize=4096)
def _compiles(rule: str) -> bool:
    from llguidance import LLMatcher

    return not LLMatcher.validate_grammar_with_warnings(f"start: {rule}")[0]


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _fixed(text: str, markers: Mapping[str, int]) -> str:
    parts = re.split(f"({'|'.join(map(re.escape, markers))})", text) if markers else [text]
    return " ".join(f"<[{markers[p]}]>" if p in markers else spell_json(p) for p in parts if p)
