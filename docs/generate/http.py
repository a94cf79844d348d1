"""The page on the server's API, from its routes, the models of their bodies, and its metrics."""

import ast
import inspect
import json
from collections.abc import Iterator
from typing import Any

from docs.generate import fields
from docs.generate.markdown import entries, link, prose, table
from docs.generate.source import details, field_docs, syntax
from pawl.openai_api.parameters import CommonParameters
from pawl.server import applications, routes

OPENING = """
# The HTTP API

`pawl serve` answers with OpenAI's API, so OpenAI's clients work unchanged:

```python
from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="none")
print(client.responses.create(model="pawl", input="My card has not arrived").output_text)
```

Until you make a key with `pawl keys add`, the server answers anyone on the same machine. From then
on, each request needs a key as its Bearer token, and that key needs the route's right.
[Serving](../guides/serving.md) shows how to run it. What a request may hold is bounded by
[`[serve]`](settings.md#serve) and by some [fixed limits](limits.md#the-server).
"""
_SHARED = "Common parameters"


def page() -> Iterator[str]:
    found = {
        f"`{min(route.methods)} {route.path_format}`": route
        for route in (*routes.router.routes, *applications.router.routes)
    }
    yield OPENING
    rights = [(link(name), _right(r.dependant) or "See below") for name, r in found.items()]
    yield table(("Route", "Right"), rights)
    yield prose(details("server.app:create_app"))
    yield "## Routes"
    described: dict[Any, str] = {}
    for name, route in found.items():
        yield f"### {name}"
        yield prose(inspect.getdoc(route.endpoint), "Status")
        body = inspect.get_annotations(route.endpoint).get("body")
        if body in described:
            yield f"It takes the same body as {link(described[body])}."
        elif fields.is_model(body):
            described[body] = name
            yield from _body(body)
    yield f"## {_SHARED}"
    yield prose(details("openai_api.parameters:CommonParameters"))
    yield _parameters(CommonParameters, field_docs(CommonParameters))
    yield "## Headers of a reply"
    headers = ("server.streaming:_headers", "server.observability:observed")
    yield table(("Header", "Meaning"), (row for each in headers for row in entries(details(each))))
    yield "## Errors"
    yield prose(details("openai_api.errors:ApiError"), "Code")
    yield "## Metrics"
    yield table(("Metric", "Labels", "Meaning"), sorted(_metrics()))
    yield "## The log"
    yield prose(details("server.observability"))


def _right(dependant: Any) -> str:
    """Returns the right that a route, or any dependency of it, asks for through `requires`."""
    if dependant.call.__qualname__.startswith("requires."):
        return f"`{inspect.getclosurevars(dependant.call).nonlocals['right']}`"
    return max(map(_right, dependant.dependencies), default="")


def _body(model: Any) -> Iterator[str]:
    if not issubclass(model, CommonParameters):
        yield _parameters(model, model.model_fields)
        return
    yield f"Beside the {link(_SHARED.lower())}, it takes these:"
    yield _parameters(model, model.model_fields.keys() - CommonParameters.model_fields.keys())
    idle = [
        f"`{name}`" + (f" (`{json.dumps(values[0])}`)" if values else "")
        for name, values in model.NO_OP_VALUES.items()
    ]
    yield f"These are accepted only as `null`, or with the value shown: {', '.join(idle)}."


def _parameters(model: Any, names: Any) -> str:
    rows = fields.rows(model, {name: name for name in names}, {dict: "object"})
    return table(("Parameter", *fields.HEAD[1:]), rows)


def _metrics() -> Iterator[tuple[str, str, str]]:
    """Finds the metrics in the source, since most exist only while a pair is being served."""
    for node in ast.walk(syntax("server.observability")):
        match node:
            case ast.Call(
                ast.Name(kind), [ast.Constant(str(name)), ast.Constant(str(meaning)), *_]
            ) if name.startswith("pawl_"):
                lists = [each for each in ast.walk(node) if isinstance(each, ast.List)]
                labels = ", ".join(f"`{label.value}`" for each in lists for label in each.elts)
                yield f"`{name}{'_total' * kind.startswith('Counter')}`", labels, meaning
