"""The first harness: the user's own prompt and tools, and a constraint on the output."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pawl.core.harness import Constraint, Sampling, Specialist
from pawl.core.messages import Message, Tool
from pawl.core.record import Json
from pawl.core.tasks import Task


def first_specialist(
    name: str,
    taught: Sequence[Task],
    checker: str,
    *,
    prompt: str,
    tools: tuple[Tool, ...],
    schema: Json | None,
) -> Specialist:
    """`taught`: only tasks whose references the learner may read shape the harness."""
    answers = [answer for task in taught for answer in task.references]
    tools = tools or _tools_seen(a for t in taught if not t.request.tools for a in t.references)
    if tools or any(answer.calls for answer in answers):
        constraint = Constraint(
            kind="tools",
            allow_text=not answers or not all(answer.calls for answer in answers),
            parallel_calls=any(len(answer.calls) > 1 for answer in answers),
        )
    elif schema is not None or checker == "json":
        constraint = Constraint(kind="json", json_schema=schema or _schema_of(_values(answers)))
    elif checker == "label" and answers:
        constraint = Constraint(kind="labels", labels=_labels(answers))
    else:
        constraint = Constraint()
    sampling = Sampling(temperature=0, top_p=1, max_tokens=_max_tokens(answers))
    return Specialist(
        name=name, prompt=prompt, tools=tools, constraint=constraint, sampling=sampling
    )


def cover(specialist: Specialist, taught: Sequence[Task]) -> Specialist:
    """The specialist, allowed the labels that tasks added since have brought."""
    constraint = specialist.constraint
    if constraint.kind != "labels":
        return specialist
    seen = _labels([answer for task in taught for answer in task.references])
    labels = tuple(dict.fromkeys([*constraint.labels, *seen]))
    widened = constraint.model_copy(update={"labels": labels})
    return specialist.model_copy(update={"constraint": widened})


def _labels(answers: Sequence[Message]) -> tuple[str, ...]:
    return tuple(sorted({answer.content.strip() for answer in answers} - {""}))


def _max_tokens(answers: Sequence[Message]) -> int:
    """Room for nearly every reference, at two bytes a token, and no more for a runaway."""
    sizes = sorted(len(answer.text().encode()) + 40 * len(answer.calls) for answer in answers)
    return min(2048, 16 + sizes[int(0.995 * len(sizes))] // 2) if sizes else 256


def _tools_seen(answers: Iterable[Message]) -> tuple[Tool, ...]:
    """Logs often hold the calls and not the tools' definitions."""
    seen = defaultdict(list)
    for answer in answers:
        for call in answer.calls:
            seen[call.name].append(call.arguments)
    return tuple(Tool(name=name, parameters=_schema_of(seen[name])) for name in sorted(seen))


def _values(answers: Iterable[Message]) -> list[Any]:
    values = []
    for answer in answers:
        try:
            values.append(json.loads(answer.content))
        except ValueError:
            continue
    return values


def _schema_of(values: Iterable[Any]) -> Json:
    from genson import SchemaBuilder

    builder = SchemaBuilder(schema_uri=None)
    for value in values:
        builder.add_object(value)
    return dict(_closed(builder.to_schema()))


def _closed(schema: Any) -> Any:
    """Only the keys that were seen: a small model that may invent keys never stops."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    closed = {k: _closed(v) if k in ("items", "anyOf") else v for k, v in schema.items()}
    if "properties" in schema:
        closed["properties"] = {key: _closed(item) for key, item in schema["properties"].items()}
        closed["additionalProperties"] = False
    return closed
