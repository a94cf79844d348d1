"""Runs each family of models through calls, thinking, the cache, training and every export.

    python -m benchmarks.families [ROW ...]

It needs llama-server and ollama on the PATH, and writes results/families.json and the table in
docs/guides/models.md. Anything that neither works nor is refused with an `InputError` ends the run.

A random model has a few small layers of its family's architecture, and a chat template that follows
the family's rules. Each export of a trained adapter is run in its own program, and must give the
engine's answers. vLLM is not run: its export is checked in transformers and PEFT. A `gap` is the
largest difference from the engine, in nats, among the five likeliest first tokens, and may be a
tenth of the bare base's.
"""

import json
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from safetensors.torch import save_file

from benchmarks import records
from benchmarks.families_table import FORMS, RESULTS, write_page
from pawl import Workspace
from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.core.executors import Prompt, TrainConfig, TrainingExample
from pawl.core.harness import Sampling
from pawl.core.messages import Call, assistant, user
from pawl.core.record import Json
from pawl.engine import lora, peft_layout
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.weights import multimodal_class, tensors_in
from pawl.harness.hcp.storage import read_hcp, write_folder
from tests import scripted
from tests.executors import rigs


@dataclass(frozen=True)
class Row:
    family: str
    """One of tests/families.py, or a model on the hub."""
    template: str = ""
    """One of tests/templates.py."""
    thinks: bool | None = None
    """Whether the whole row runs with thinking. With None, only its cell `thinking` does."""
    learning_rate: float = 0.003
    epochs: int = 40
    pre_tokenizer: str = ""
    """The published tokenizer's pattern, where that keeps Pawl from writing a GGUF base."""


_TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ROWS = {
    "Qwen3": Row("qwen3", "qwen3", thinks=False),
    "Qwen3, thinking": Row("qwen3", "qwen3", thinks=True),
    "Qwen3.5": Row("qwen3.5", "qwen3.5", thinks=False),
    "Qwen3.5, thinking": Row("qwen3.5", "qwen3.5", thinks=True),
    "Llama 3": Row("llama3", "llama3.2"),
    "Gemma 3": Row("gemma3", "gemma3"),
    "Gemma 4": Row("gemma4", "gemma4"),
    "Mistral": Row("mistral", "mistral-nemo", pre_tokenizer=_TEKKEN),
    "Granite 4": Row("ibm-granite/granite-4.0-350m", learning_rate=0.001, epochs=8),
    "Granite 4, hybrid": Row("granite4-hybrid", "granite4", learning_rate=0.02),
    "gpt-oss": Row("gpt-oss", "gpt-oss", thinks=True),
}

THINKING_TOKENS, THOUGHT = 8, "tell"
# No model gives these unless it has been trained to.
LABELS = dict(zip(scripted.KINDS, ("city", "light", "weather"), strict=True))
TAUGHT = [(word, LABELS[kind]) for kind, words in scripted.KINDS.items() for word in words]
ASKED = TAUGHT[::4]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"], "type": "string"}}}
TOOL = {"name": "weather", "description": "Gives it.", "parameters": CITY | {"required": ["city"]}}
TOP = 5
MOST_GAP = 0.1
"""An export may differ from the pair by this share of what the bare base differs by."""


class Trial:
    """One row's workspace, in which a pair is trained and then exported."""

    def __init__(self, row: Row, folder: Path) -> None:
        self.row, self.folder = row, folder
        self.base = _tiny(row, folder / "base") if row.template else row.family
        self.thinking_tokens = THINKING_TOKENS if row.thinks else None
        rows = [(text, LABELS[kind]) for text, kind in scripted.sorting_rows(60)]
        (prompt := folder / "prompt.md").write_text("Name the kind.")
        self.work = self._init(
            "labels", scripted.write_csv(folder / "data.csv", rows), prompt=prompt
        )
        self.pair = _with_thinking(self.work, self.thinking_tokens)
        self.models = self.work._runtime.models
        self.engine = self.models.engine_for(self.models.pairs.get(self.pair).base)
        self.prompt = rigs.asked(self.work, ASKED[0][0], self.pair)[1]
        self.answers: list[str] = []
        self.odds: dict[str, list[float]] = {}

    def _init(self, name: str, data: Path, **options: Any) -> Workspace:
        work = Workspace.init(self.folder / name, data, base=self.base, **options)
        scripted.configure(work, "engine", 'dtype = "float32"')
        return work

    def calls(self) -> Json:
        right = assistant(calls=(Call(name="weather", arguments={"city": "Rome"}),))
        texts = (f"weather in Rome on day {n}" for n in range(60))
        rows = ({"messages": [user(text).to_openai(), right.to_openai()]} for text in texts)
        (data := self.folder / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (tools := self.folder / "tools.json").write_text(json.dumps([TOOL]))
        with self._init("calls", data, tools=tools, max_tokens=200) as work:
            pair = _with_thinking(work, self.thinking_tokens)
            message, prompt, step = rigs.asked(work, "weather in Rome", pair)
        assert message.calls and message.calls[0].arguments["city"] in ("Oslo", "Rome"), step
        return {"state": "own" if prompt.native_calls else "plain", "wrote": step.text}

    def thinking(self) -> Json:
        limit = None if self.row.thinks is False else THINKING_TOKENS
        try:
            message, _, step = rigs.asked(self.work, "dog 1", _with_thinking(self.work, limit))
        finally:
            _with_thinking(self.work, self.thinking_tokens)
        assert message.content in LABELS.values() and bool(step.thinking) == bool(limit), step
        return {"state": "works" if limit else "off"}

    def cache(self) -> Json:
        """Counts the tokens that the model computes for a reply of 24."""
        counts: list[int] = []
        embedding = self.engine.network.model.get_input_embeddings()
        with embedding.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
            long = Prompt(
                (user("tell me"),), Sampling(max_tokens=24), grammar="start: /[a-z ]{999}/"
            )
            [step] = rigs.run(self.engine, replace(long, thinking_tokens=self.thinking_tokens))
        length = step.prompt_tokens + len(step.token_ids)
        assert 24 <= sum(counts) <= length, (counts, length)
        return {"state": self.engine.network.path, "computed": sum(counts), "length": length}

    def training(self) -> Json:
        examples = [self._example(text, label) for text, label in TAUGHT]
        rate, epochs = self.row.learning_rate, self.row.epochs
        config = TrainConfig(rank=8, learning_rate=rate, batch_size=6, epochs=epochs, seed=0)
        before = self._right(self._answers())
        result = self.models.trainer().train(
            examples, config, start=None, seconds=None, on_progress=lambda *_: None
        )
        adapter = self.work.get_adapter(result.adapter)
        peft_layout.write_adapter(adapter, self.folder / "adapter")
        self.pair = self.work.commit(adapter=self.folder / "adapter")
        self.answers, network = self._answers(), self.engine.network
        weights = {"pair": lora.decode(adapter, network, network.dtype)}
        for name in ("pair", None):
            spans, [path] = pack([self.engine.chat.encode(self.prompt)], name)
            with torch.inference_mode():
                logits = network.logits(PackedBatch(spans, path[-1:]), weights)
            self.odds[name or "bare"] = _top(logits)
        after = self._right(self.answers)
        assert after > before, (before, self.answers)
        return {"state": "works", "right": [before, after], "of": len(ASKED), "loss": result.loss}

    def export(self, form: str) -> Json:
        lost = self.work.export(self.pair, out := self.folder / form, to=form)
        if needs := re.search(r"(Pawl writes no GGUF.*)\. First", (out / "README.md").read_text()):
            return {"state": "converter", "why": needs[1]}
        check: Callable[[Path], Json] = getattr(self, f"_in_{form}", self._in_script)
        return {"state": "works"} | check(out) | {"not_carried": lost.get("default", [])}

    def _in_script(self, out: Path) -> Json:
        script = runpy.run_path(str(out / "example.py"))["Pair"](out)
        self._check([script.ask(text)["content"] for text, _ in ASKED])
        ids = script.encode([message.for_template() for message in self.prompt.messages])
        return self._compare(len(ids), _odds(script.model, ids))

    def _in_vllm(self, out: Path) -> Json:
        """Stands in for vLLM, with transformers on the exported template and adapter."""
        base, body = self.models.base.folder, self._request(out, ASKED[0][0])
        ids = transformers.AutoTokenizer.from_pretrained(base).apply_chat_template(
            body["messages"],
            chat_template=(out / "chat_template.jinja").read_text(),
            add_generation_prompt=True,
            **body["chat_template_kwargs"],
        )["input_ids"]
        named = multimodal_class(base) or transformers.AutoModelForCausalLM
        bare = named.from_pretrained(base, dtype="float32")
        model = PeftModel.from_pretrained(bare, out / "adapters/default")
        return self._compare(len(ids), _odds(model, ids)) | {"state": "written"}

    def _in_gguf(self, out: Path) -> Json:
        (server := rigs.Started()).start("sh", out / "serve.sh")
        try:
            bodies = (
                self._request(out, t) | {"logprobs": True, "top_logprobs": TOP} for t, _ in ASKED
            )
            said = [rigs.post(f"{server.url}/v1/chat/completions", body) for body in bodies]
        finally:
            server.stop()
        self._check([each["choices"][0]["message"]["content"] for each in said])
        first = said[0]["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return self._compare(said[0]["usage"]["prompt_tokens"], [t["logprob"] for t in first])

    def _in_ollama(self, out: Path) -> Json:
        with closing(rigs.Ollama(self.folder / "home")) as ollama:
            ollama.create(out / "Modelfile")
            turns = ([user(text).to_openai()] for text, _ in ASKED)
            said = [ollama.chat(each, logprobs=True, top_logprobs=TOP) for each in turns]
        if self.thinking_tokens:
            # Pawl forces the white space after the thinking, and Ollama cannot. A random model has
            # never learnt it, so from there on its text is noise.
            for message in (each["message"] for each in said):
                assert message["thinking"].strip() == THOUGHT and message["content"], message
        else:
            self._check([each["message"]["content"] for each in said])
        first = said[0]["logprobs"][0]["top_logprobs"]
        return self._compare(said[0]["prompt_eval_count"], [t["logprob"] for t in first])

    def _check(self, answers: list[str]) -> None:
        assert answers == self.answers, (answers, self.answers)

    def _compare(self, prompt_tokens: int, odds: Sequence[float]) -> Json:
        """Holds an export's prompt, and its likeliest first tokens, to the pair's."""
        gap, bare = (
            max(abs(a - b) for a, b in zip(self.odds["pair"], other, strict=True))
            for other in (odds, self.odds["bare"])
        )
        assert prompt_tokens == len(self.engine.chat.encode(self.prompt))
        assert gap <= MOST_GAP * bare, (odds, self.odds)
        return {"gap": round(gap, 4), "bare_gap": round(bare, 4)}

    def _request(self, out: Path, text: str) -> Json:
        body: Json = json.loads((out / "requests/default.json").read_text())
        body["messages"][-1]["content"] = text
        return body

    def _example(self, text: str, label: str) -> TrainingExample:
        """With thinking, the model is taught a short thought too, so that it learns to end one."""
        prompt = replace(self.prompt, messages=(*self.prompt.messages[:-1], user(text)))
        if not self.thinking_tokens:
            return TrainingExample(prompt, label)
        chat = self.engine.chat
        ids = [*chat.template_ids(THOUGHT + chat.closing(prompt)), *chat.answer_ids(label, prompt)]
        return TrainingExample(prompt, label, Step(text=label, thinking=THOUGHT, token_ids=ids))

    def _answers(self) -> list[str]:
        return [self.work.ask(text, self.pair).message.content for text, _ in ASKED]

    @staticmethod
    def _right(answers: Sequence[str]) -> int:
        return sum(answer == label for answer, (_, label) in zip(answers, ASKED, strict=True))


def _tiny(row: Row, folder: Path) -> Path:
    rigs.family_base(folder, row.family, row.template)
    # With the last norm as it starts, the logits are too small for any adapter to make one sure.
    tensors = dict(tensors_in(file := folder / "model.safetensors"))
    tensors[next(key for key in tensors if key.endswith("model.norm.weight"))] += 3
    save_file(tensors, file, metadata={"format": "pt"})
    if row.pre_tokenizer:
        words = json.loads((file := folder / "tokenizer.json").read_text())
        split = {"type": "Split", "pattern": {"Regex": row.pre_tokenizer}}
        steps = [split | {"behavior": "Isolated", "invert": False}]
        steps.append(words["pre_tokenizer"] | {"use_regex": False})
        words["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        file.write_text(json.dumps(words))
    return folder


def _with_thinking(work: Workspace, tokens: int | None) -> str:
    harness = read_hcp(work.path / "harness")
    changed = harness.default.model_copy(update={"thinking_tokens": tokens})
    write_folder(harness.with_specialist(changed), work.path / "harness")
    return work.commit()


def _top(logits: torch.Tensor) -> list[float]:
    return logits[-1].float().log_softmax(-1).topk(TOP).values.tolist()


@torch.inference_mode()
def _odds(model: Any, ids: list[int]) -> list[float]:
    return _top(model.eval()(input_ids=torch.tensor([ids])).logits[0])


def run_row(row: Row) -> Json:
    cells: Json = {"weights": "random" if row.template else row.family}
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(row, Path(folder))
        steps = {name: getattr(trial, name) for name in ("calls", "thinking", "cache", "training")}
        with trial.work:
            for name, step in (steps | {f: partial(trial.export, f) for f in FORMS}).items():
                try:
                    cells[name] = step()
                except InputError as error:
                    cells[name] = {"state": "refused", "why": error.cause}
                print(f"  {name}: {cells[name]}", file=sys.stderr)
    return cells


def _programs() -> Json:
    llama = subprocess.run(
        ["llama-server", "--version"], capture_output=True, text=True, check=True
    )
    with tempfile.TemporaryDirectory() as home, closing(rigs.Ollama(Path(home))) as ollama:
        [commit] = re.findall(r"version: \d+ \((\w+)\)", llama.stdout + llama.stderr)
        return {"llama-server": commit, "ollama": ollama.version}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - set(ROWS):
        sys.exit(f"There is no row {unknown.pop()!r}. There are: {'; '.join(ROWS)}.")
    rows = json.loads(RESULTS.read_text())["rows"] if RESULTS.exists() else {}
    programs = _programs()
    for name in names or ROWS:
        print(name, file=sys.stderr)
        rows[name] = run_row(ROWS[name])
        ordered = {each: rows[each] for each in ROWS if each in rows}
        records.save("families", {"programs": programs, "rows": ordered})
        write_page()


if __name__ == "__main__":
    main(sys.argv[1:])
