"""Rewrites a conversation so that a model's chat template takes it, and shows all of it."""

import itertools
from collections.abc import Iterator, Sequence

from pawl.core.executors import CallFormat
from pawl.core.messages import Call, Message, answered, assistant
from pawl.engine.dialects import TemplateRules

# For a few-shot example that ends with its call, where the template needs what follows one.
_NO_RESULT, _NO_ANSWER = "OK", "Done."

_Exchange = list[tuple[Call, Message | None]]


def fitted(messages: Sequence[Message], form: CallFormat, rules: TemplateRules) -> list[Message]:
    """Returns the messages with their calls and results as the template needs them."""
    turns: list[Message] = []
    ids = (f"call{n:05}" for n in itertools.count(1))
    for message, results in _with_results(messages):
        if rules.closed_exchanges and message.role == "assistant" and not message.text():
            continue
        if message.role == "user" and rules.closed_exchanges and turns and turns[-1].role == "tool":
            turns.append(assistant(_NO_ANSWER))
        if not message.calls:
            turns += [message, *results]
            continue
        # These formats have no place for words between the calls and their results.
        message = message.model_copy(update={"content": ""}) if form.end else message
        exchange = _paired(message.calls, results, ids if rules.short_ids else None)
        if rules.closed_exchanges:
            exchange = [(call, result or _result_of(call)) for call, result in exchange]
        if form.several_in_a_turn:
            turns += _turns(message, exchange)
        else:
            for n, one in enumerate(exchange):
                turns += _turns(assistant() if n else message, [one])
    if rules.loses_system and turns[0].role == "system" and turns[-1].role != "user":
        return _system_in_last_question(turns)
    return turns


def with_current_thinking(messages: Sequence[Message], thinks: bool) -> list[Message]:
    """Keeps thinking only for a model that thinks, and only since the user last spoke."""
    start = _last_question(messages) if thinks else len(messages)
    return [
        message.model_copy(update={"thinking": ""}) if message.thinking and n < start else message
        for n, message in enumerate(messages)
    ]


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Merges turns so that user and assistant alternate, with the system's text as the user's."""
    merged: list[Message] = []
    for turn in messages:
        if turn.role == "assistant" and not turn.text():
            continue
        turn = turn.model_copy(update={"role": "user"}) if turn.role == "system" else turn
        if merged and merged[-1].role == turn.role != "tool":
            turn = turn.model_copy(update={"content": f"{merged.pop().content}\n\n{turn.content}"})
        merged.append(turn)
    return merged


def _with_results(messages: Sequence[Message]) -> list[tuple[Message, list[Message]]]:
    """Groups each message with the results that follow it, up to one for each of its calls."""
    groups: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message.role == "tool" and groups and len(groups[-1][1]) < len(groups[-1][0].calls):
            groups[-1][1].append(message)
        else:
            groups.append((message, []))
    return groups


def _paired(
    calls: Sequence[Call], results: Sequence[Message], ids: Iterator[str] | None
) -> _Exchange:
    """Gives each call its result, under one id. Most templates match the two by their order."""
    named = [c.model_copy(update={"id": c.id or f"call_{n}"}) for n, c in enumerate(calls)]
    waiting = list(named)
    result_of = {id(answered(waiting, result)): result for result in results}
    exchange: _Exchange = []
    for call in named:
        result = result_of.get(id(call))
        call = call.model_copy(update={"id": next(ids)}) if ids else call
        exchange.append((call, result and result.model_copy(update={"call_id": call.id})))
    return exchange


def _result_of(call: Call) -> Message:
    return Message(role="tool", content=_NO_RESULT, call_id=call.id)


def _turns(message: Message, exchange: _Exchange) -> list[Message]:
    calls = tuple(call for call, _ in exchange)
    results = (result for _, result in exchange if result)
    return [message.model_copy(update={"calls": calls}), *results]


def _last_question(messages: Sequence[Message]) -> int:
    return max((n for n, message in enumerate(messages) if message.role == "user"), default=0)


def _system_in_last_question(messages: list[Message]) -> list[Message]:
    system, *rest = messages
    at = _last_question(rest)
    rest[at] = rest[at].model_copy(update={"content": f"{system.content}\n\n{rest[at].content}"})
    return rest
