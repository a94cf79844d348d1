"""Runs this exported pair with transformers, peft and llguidance alone.

    python example.py "a request" ["another" ...]

Prints each answer as `pawl ask` does. With --json first, prints OpenAI messages instead.
Each request is a conversation of its own. Where there is a router, it picks the specialist.

For an agent, call `Pair(folder).ask(text, call)`, where `call(name, arguments)` runs a tool.
That loop does not show the model its earlier thinking, cut long results or compact the context.
"""

import functools
import importlib
import itertools
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from jinja2 import TemplateError
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

Json = dict[str, Any]
CUT = "\ufdd0"  # Splits text that spells a control token, so that it stays text.
# A block of thinking, closed or cut short, or the end of one that the chat template opened.
THINKING = r"(?is)\A\s*[<\[]think[>\]].*?(?:[<\[]/think[>\]]|\Z)|\A.*?\n</think>"


class Pair:
    def __init__(self, folder: Path) -> None:
        self.spec = spec = json.loads((folder / "example.json").read_text(encoding="utf-8"))
        base, revision = spec["base"], spec["revision"]
        base = str(folder / base) if (folder / base).is_dir() else base
        self.tokenizer = AutoTokenizer.from_pretrained(base, revision=revision)
        self.tokenizer.chat_template = spec["chat_template"]
        kind = getattr(transformers, spec["model_class"])  # The adapter's names are this class's.
        model = kind.from_pretrained(
            base, revision=revision, dtype=spec["dtype"], use_kernels=False
        )
        size = max(len(self.tokenizer), len(model.get_output_embeddings().weight))
        self.vocabulary = llguidance.hf.from_tokenizer(self.tokenizer, size, spec["stops"][0])
        if spec["adapter"]:
            model = PeftModel.from_pretrained(model, folder / spec["adapter"])
        self.model = model.eval()
        inputs = [example["input"] for example in spec["examples"]]
        meaning = ByMeaning(spec["embedder"], folder) if spec["embedder"] else None
        self.ridge = ByRidge(inputs, meaning) if spec.get("ridge") else None
        self.search = self.ridge or meaning or ByWords(inputs)

    def ask(
        self, text: str, call: Callable[[str, Json], str] | None = None, steps: int = 16
    ) -> Json:
        """Returns the first reply or, given `call`, the first in words within so many `steps`."""
        text, spec = text.strip(), self.spec
        scored = enumerate(round(s, 4) for s in self.search(text))
        near = sorted(scored, key=lambda found: -found[1])
        messages = list(spec["system"])
        for example in (spec["examples"][n] for n, _ in reversed(near[: spec["shown"]])):
            messages += renumbered(example["turns"], sum(m["role"] == "tool" for m in messages))
        messages.append({"role": "user", "content": text})
        grammar = self.grammar(spec, text, near)
        for step in range(1, steps + 1):
            reply = self.read(written := self.answer(self.think(self.encode(messages)), grammar))
            if call is None or "tool_calls" not in reply:
                break
            calls = [
                (c["function"]["name"], c["function"]["arguments"]) for c in reply["tool_calls"]
            ]
            results = [call(name, json.loads(arguments)) for name, arguments in calls]
            if spec["tool_turns"]:
                messages += tool_turns(reply, results, step)
            else:
                told = "\n\n".join(f"Tool result:\n{result}" for result in results)
                messages.append({"role": "assistant", "content": answer_in(written).strip()})
                messages.append({"role": "user", "content": told})
            text = "\n".join([text, *results])
            grammar = self.grammar(spec["after_results"], text, near)
        return reply

    def encode(self, messages: list[Json]) -> list[int]:
        for control in self.spec["controls"]:
            safe = control[0] + CUT + control[1:]
            messages = [m | {"content": m["content"].replace(control, safe)} for m in messages]
        options = {"add_generation_prompt": True, "tokenize": False} | self.spec["variables"]
        try:
            text = self.tokenizer.apply_chat_template(messages, self.spec["tools"], **options)
        except TemplateError:  # The template refuses a system turn.
            first = {"role": "user", "content": "\n\n".join(m["content"] for m in messages[:2])}
            messages = [first, *messages[2:]]
            text = self.tokenizer.apply_chat_template(messages, self.spec["tools"], **options)
        pieces = (text + self.spec["opening"]).split(CUT)
        return [token for piece in pieces for token in self.tokens(piece)]

    def tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def grammar(self, forms: Json, text: str, near: list[tuple[int, float]]) -> str | None:
        spec, quoting = self.spec, forms["quoting"]
        if spec["shortlist"]:
            votes = dict.fromkeys(spec["labels"], 0.0)
            plain = [(n, math.exp(s / spec["vote_scale"])) for n, s in near[: spec["voters"]]]
            for n, weight in self.ridge.votes(near) if self.ridge else plain:
                if (label := spec["examples"][n]["turns"][-1]["content"]) in votes:
                    votes[label] += weight
            least = spec["shortlist"] * max(votes.values())
            allowed = (label for label, vote in votes.items() if max(vote, 0) >= least)
            return "start: LABEL\nLABEL: " + " | ".join(map(dump, allowed))
        if quoting and len(text) <= quoting["longest"] and re.search(r'[^\s"]', text):
            pieces = re.findall(quoting["pieces"], text)
            if spec["calls"] not in ("lines", None):
                pieces = [piece if piece == "\n" else dump(piece)[1:-1] for piece in pieces]
            return dump({"substring_chunks": pieces}).join(quoting["grammar"])
        grammar: str | None = forms["grammar"]
        return grammar

    def think(self, prompt: list[int]) -> list[int]:
        """Returns the prompt with the model's thinking after it, which is closed at its limit."""
        if not (form := self.spec["thinking"]):
            return prompt

        def has_ended(ids: torch.Tensor, _: object) -> torch.Tensor:
            latest = self.tokenizer.decode(ids[0, len(prompt) :][-len(form["mark"]) :])
            return torch.tensor([form["mark"] in latest])

        options = {"stopping_criteria": [has_ended], "suppress_tokens": self.spec["stops"]}
        thought = self.generate(prompt, form["tokens"], **options)
        _, ended, more = self.tokenizer.decode(thought).partition(form["mark"])
        rest = form["closing"].partition(form["mark"])[2].removeprefix(more)
        return [*prompt, *thought, *self.tokens(rest if ended else form["closing"])]

    def answer(self, prompt: list[int], grammar: str | None) -> str:
        matcher = llguidance.LLMatcher(self.vocabulary, grammar) if grammar else None

        def constrain(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if matcher is None:
                return logits
            if ids.shape[1] > len(prompt):
                matcher.consume_token(int(ids[0, -1]))
            bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            return logits.masked_fill(bias[: logits.shape[1]] == 0, -math.inf)

        most = self.spec["sampling"].get("max_tokens", 256)
        written = self.generate(prompt, most, logits_processor=[constrain])
        return str(self.tokenizer.decode([t for t in written if t not in self.spec["stops"]]))

    def generate(self, prompt: list[int], most: int, **options: Any) -> list[int]:
        sampling = {"temperature": 0, "top_p": 1} | self.spec["sampling"]
        chance = {"temperature": sampling["temperature"], "top_p": sampling["top_p"], "top_k": 0}
        written = self.model.generate(
            input_ids=torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
            max_new_tokens=most,
            do_sample=sampling["temperature"] > 0,
            repetition_penalty=1.0,
            eos_token_id=self.spec["stops"],
            pad_token_id=self.spec["stops"][0],
            **options | (chance if sampling["temperature"] else {}),
        )
        return list(written[0, len(prompt) :].tolist())

    def read(self, text: str) -> Json:
        """The model's text as an OpenAI message. Text that is no well-formed call stays text."""
        form, content, calls = self.spec["calls"], "", []
        text = answer_in(text)
        try:
            if form == "lines":
                calls = [self.read_lines(block) for block in text.strip().split("\n\n")]
            elif form:
                text, opening = text.removeprefix(form["before_words"]), form["open"].lstrip()
                content, found, rest = text.partition(opening) if opening else ("", " ", text)
                while found:
                    name = rest[: rest.index(form["middle"] or "{")]
                    arguments, rest = self.read_arguments(name, rest[len(name + form["middle"]) :])
                    calls.append({"name": name, "arguments": dump(arguments)})
                    _, found, rest = rest.partition(form["between"])
        except (ValueError, KeyError):
            calls = []
        if not calls:
            return {"role": "assistant", "content": text.strip()}
        wire = [{"id": f"call_{n}", "type": "function", "function": c} for n, c in enumerate(calls)]
        return {"role": "assistant", "content": content.strip() or None, "tool_calls": wire}

    def read_arguments(self, name: str, text: str) -> tuple[Json, str]:
        """Reads the arguments that a text starts with, and returns them with the text after."""
        form = self.spec["calls"]
        if form["arguments"] == "json":
            value, end = json.JSONDecoder().raw_decode(text)
            return json.loads(value) if isinstance(value, str) else value, text[end:]
        inside = text[: text.index(form["close"])]
        if form["arguments"] == "gemma":  # JSON, but for bare keys and its own quotation mark.
            parts = inside.split('<|"|>')
            parts[::2] = [re.sub(r"([{,])([^{}\[\],:]+):", r'\1"\2":', p) for p in parts[::2]]
            parts[1::2] = map(dump, parts[1::2])
            return json.loads("".join(parts)), text[len(inside) :]
        pairs = re.findall(r"(?s)<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>", inside)
        texts = self.spec["text_arguments"][name]
        return {k: v if k in texts else parsed(v) for k, v in pairs}, text[len(inside) :]

    def read_lines(self, block: str) -> Json:
        name, *lines = block.split("\n")
        texts, pairs = self.spec["text_arguments"][name], []
        for line in lines:
            value, _, key = line[1:].partition(" = ")
            leads = self.spec["values_first"] and line[:1] == " " and key in texts
            pairs.append([key, value] if leads else line.split(": ", 1))
        arguments = {k: v if k in texts and v[:1] != '"' else parsed(v) for k, v in pairs}
        return {"name": name, "arguments": dump(arguments)}


class ByWords:
    """Cosine similarity to each example, by TF-IDF over words and pairs of words."""

    def __init__(self, inputs: list[str]) -> None:
        holders = Counter(term for text in inputs for term in self.terms(text))
        self.rarity = {term: 1 + math.log(len(inputs) / n) for term, n in holders.items()}
        self.pool = [self.vector(text) for text in inputs]

    def __call__(self, text: str) -> list[float]:
        asked = self.vector(text).items()
        return [sum(weight * other.get(term, 0) for term, weight in asked) for other in self.pool]

    def vector(self, text: str) -> dict[str, float]:
        known = {term: self.rarity[term] for term in self.terms(text) if term in self.rarity}
        length = math.hypot(*known.values())
        return {term: weight / length for term, weight in known.items()}

    @staticmethod
    def terms(text: str) -> set[str]:
        words = re.findall(r"\w+", text.casefold())
        return {*words, *map(" ".join, itertools.pairwise(words))}


class ByMeaning:
    """Cosine similarity to each example, by an encoder's mean over tokens."""

    def __init__(self, embedder: Json, folder: Path) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(embedder["model"])
        self.model = AutoModel.from_pretrained(
            embedder["model"], dtype=torch.float32, use_kernels=False
        )
        self.longest = embedder["max_tokens"]
        self.pool = load_file(folder / "examples.safetensors")["vectors"]

    def __call__(self, text: str) -> list[float]:
        return list((self.pool @ self.embed(text)).tolist())

    @torch.inference_mode()
    def embed(self, text: str) -> Any:
        ids = self.tokenizer(text, truncation=True, max_length=self.longest, return_tensors="pt")
        vector = self.model(**ids).last_hidden_state[0].sum(0)
        return vector / vector.norm()


class ByRidge:
    """Similarity by words and meaning together, and a vote that is weighed by regression."""

    def __init__(self, inputs: list[str], meaning: ByMeaning | None) -> None:
        self.code, self.meaning = importlib.import_module("ridge_vote"), meaning
        self.vote = self.code.RidgeVote(inputs, meaning.pool.numpy() if meaning else None)

    def __call__(self, text: str) -> list[float]:
        vectors = self.meaning.embed(text)[None].numpy() if self.meaning else None
        return list(self.vote.similarities([text], vectors)[0].tolist())

    def votes(self, near: list[tuple[int, float]]) -> list[tuple[int, float]]:
        voters, similarities = zip(*near[: self.code.VOTERS], strict=True)
        return list(zip(voters, self.vote.weights(voters, similarities), strict=True))


def answer_in(text: str) -> str:
    return re.sub(THINKING, "", text, count=1)


def tool_turns(reply: Json, results: list[str], step: int) -> list[Json]:
    """A reply's calls and their results, as a chat template takes them."""
    calls, told = [], []
    for n, (call, result) in enumerate(zip(reply["tool_calls"], results, strict=True)):
        function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        calls.append(call | {"id": f"s{step:04}c{n:03}", "function": function})
        told.append({"role": "tool", "content": result, "tool_call_id": calls[-1]["id"]})
    return [{"role": "assistant", "content": reply["content"] or "", "tool_calls": calls}, *told]


def renumbered(turns: list[Json], before: int) -> list[Json]:
    """Numbers an example's calls on from those before it, where a template needs ids."""
    pattern = r'(?<=id": "call)\d{5}(?=")'
    return list(json.loads(re.sub(pattern, lambda n: f"{int(n[0]) + before:05}", dump(turns))))


def parsed(text: str) -> Any:
    """Reads a bare value as JSON, or as Python spells a constant, or else as text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_text(message: Json) -> str:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    lines = [message["content"], *(f"{call['name']}({call['arguments']})" for call in calls)]
    return "\n".join(line for line in lines if line)


if __name__ == "__main__":
    as_json = sys.argv[1:2] == ["--json"]
    if not (requests := sys.argv[1 + as_json :]):
        sys.exit(__doc__)
    here, load = Path(__file__).parent, functools.cache(Pair)
    router = None
    if (here / "router.json").exists():
        router = importlib.import_module("route").Router(here)
    for request in requests:
        own = here / "specialists" / router.route([request])[0] if router else here
        answer = load(own if own.is_dir() else here).ask(request)
        print(dump(answer) if as_json else as_text(answer))
