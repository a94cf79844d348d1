"""A pair on a file of tasks, and on a single request."""

from collections.abc import Sequence
from statistics import fmean

from pawl.core.digests import short
from pawl.core.errors import InputError, OutageError
from pawl.core.messages import Request, user
from pawl.core.tasks import Task
from pawl.gate.statistics import interval
from pawl.harness.turns import run_turns
from pawl.workspace.results import Answer, Evaluation, Scored
from pawl.workspace.runtime import Runtime


def evaluate(runtime: Runtime, pair: str, tasks: Sequence[Task]) -> Evaluation:
    judged = runtime.trial("episodes").run(pair, tasks, f"Evaluating {short(pair)}")
    scores = [j.score for j in judged if j.score is not None]
    if outages := [j.outage for j in judged if j.score is None]:
        fault = f"The checker gave no score for {len(outages):,} of {len(judged):,} tasks."
        if not scores:
            raise OutageError(f"{fault} {outages[0]}")
        runtime.progress.note(f"{fault} {outages[0]}")
    if cut := sum(j.episode.steps[-1].finish != "stop" for j in judged):
        runtime.progress.note(f"Answers cut short by max_tokens or the model's context: {cut:,}.")
    low, high = interval(scores)
    return Evaluation(
        pair=pair,
        n=len(scores),
        score=fmean(scores),
        low=low,
        high=high,
        unscored=len(outages),
        cut=cut,
        tasks=tuple(
            Scored(id=t.id, input=t.request.user_text(), answer=j.episode.answer, score=j.score)
            for t, j in zip(tasks, judged, strict=True)
        ),
    )


def ask(runtime: Runtime, pair: str, text: str, seed: int) -> Answer:
    # Bytes that are not UTF-8 reach a program's arguments as lone surrogates.
    text = text.encode(errors="replace").decode().strip()
    if not text:
        raise InputError("there is nothing to ask", mend='Give some text: pawl ask "..."')
    agent = runtime.agent(pair)
    [turn] = run_turns(agent, runtime.executor, [(Request(messages=(user(text),)), seed)])
    last = turn.steps[-1]
    if last.finish == "context":
        raise InputError(
            f"with the harness the request is {last.prompt_tokens:,} tokens, more than the model "
            "can read",
            mend="Shorten it.",
        )
    return Answer(
        pair=pair, specialist=agent.specialist.name, message=turn.answer, finish=last.finish
    )
