"""An adapter that was trained in int8, scored there and in plain PEFT."""

from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.engine.ours import Pawl
from benchmarks.engine.transformers_sides import adapted
from benchmarks.engine.workloads import Row, Setup, Train, labelled_rows
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import Message
from pawl.engine.chat import ChatTokenizer
from pawl.tasks.readers.task_files import read_tasks

_TRAINED, _SCORED = 3000, 2000


def compare(setup: Setup, data: Path) -> dict[str, float]:
    """Returns the share of Banking77 rows whose greedy reply is the label, token for token."""
    chat, system = ChatTokenizer(setup.base, 0), Message(role="system", content="Label it.")
    tasks = read_tasks(data / "banking77" / "train.csv").tasks
    rows = labelled_rows(tasks, _TRAINED + _SCORED, chat, [system])
    pawl, folder = Pawl(setup), setup.scratch / "trained"
    pawl.run(Train(rows[:_TRAINED]))
    pawl.write_trained(folder)
    scored = sorted(rows[_TRAINED:], key=lambda row: len(row[0]) + len(row[1]))
    ours = _in_engine(pawl, folder, scored)
    theirs = _in_peft(replace(setup, adapters=[folder], peer_dtype="float32"), scored)
    return {
        "rows": len(scored),
        "int8": sum(ours) / len(scored),
        "peft": sum(theirs) / len(scored),
        "right_only_in_int8": sum(own > other for own, other in zip(ours, theirs, strict=True)),
        "right_only_in_peft": sum(own < other for own, other in zip(ours, theirs, strict=True)),
    }


def _in_engine(pawl: Pawl, adapter: Path, rows: list[Row]) -> list[bool]:
    requests = []
    for prompt, label in rows:
        sampling = Sampling(temperature=0, max_tokens=len(label))
        requests.append(pawl.engine.submit_ids(prompt, Prompt((), sampling, adapter=str(adapter))))
    replies: dict[int, list[int]] = {}
    while len(replies) < len(rows):
        replies |= {request: list(step.token_ids) for request, step in pawl.engine.advance()}
    return [replies[request] == label for request, (_, label) in zip(requests, rows, strict=True)]


@torch.inference_mode()
def _in_peft(setup: Setup, rows: list[Row]) -> list[bool]:
    """A greedy reply is the label if each of its tokens is the likeliest after those before."""
    model, right = adapted(setup, merged=False), []
    for start in range(0, len(rows), 16):
        batch = rows[start : start + 16]
        texts = [torch.tensor([*prompt, *label[:-1]]) for prompt, label in batch]
        # Padding on the right is after every token that is read, so it needs no mask.
        ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
        likeliest = model(input_ids=ids).logits.argmax(-1).tolist()
        for (prompt, label), tokens in zip(batch, likeliest, strict=True):
            right.append(tokens[len(prompt) - 1 :][: len(label)] == label)
    return right
