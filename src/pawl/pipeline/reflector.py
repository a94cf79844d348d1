"""Sends the reflector its requests, and keeps the replies: a resumed run pays for none twice."""

from pawl.agent.scheduler import ask
from pawl.core.digests import digest
from pawl.core.episodes import Step
from pawl.core.errors import OutageError
from pawl.core.executors import ALL_SAMPLING, Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.core.model_output import split_thinking
from pawl.improve.context import Brief
from pawl.pipeline.meter import Meter
from pawl.project.runtime import Runtime
from pawl.store.events import GenerationEvent, PlanEvent

SELF = "self"


def ask_reflector(runtime: Runtime, meter: Meter, name: str, brief: Brief) -> Step:
    """Returns the reply, without its thinking. Raises `OutageError` if none came."""
    store = runtime.store
    # A reply is kept for this generation of this plan alone. A later one may get a better.
    turn = len(store.history.entries(PlanEvent, GenerationEvent))
    cache, key = store.cache("reflections"), digest([name, turn, brief.text])
    if kept := cache.get(key):
        return Step.model_validate_json(kept)
    executor = runtime.models.executor if name == SELF else runtime.models.model(name)
    prompt = Prompt(
        (user(brief.text),),
        Sampling(max_tokens=brief.max_tokens),
        grammar=brief.grammar if executor.dialect.grammars else None,
        adjustable=ALL_SAMPLING,
    )
    [(_, reply)] = ask(meter.executor(executor), [prompt])
    if isinstance(reply, OutageError):
        raise reply
    step = Step(text=split_thinking(reply.text).answer, finish=reply.finish)
    cache.put(key, step.to_bytes())
    meter.save()
    return step
