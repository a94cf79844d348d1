"""Names the specialist that this exported pair's router gives a turn to.

    python route.py "a request" ["what the user says next" ...]

It needs numpy and scipy, and transformers too if the router has an embedder.
"""

import importlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Router:
    def __init__(self, folder: Path) -> None:
        self.spec = json.loads((folder / "router.json").read_text(encoding="utf-8"))
        self.code = importlib.import_module("router_head")
        self.head = self.code.Head.from_bytes((folder / "router.npz").read_bytes())
        if embedder := self.spec["embedder"]:
            from transformers import AutoModel, AutoTokenizer

            self.tokenizer = AutoTokenizer.from_pretrained(embedder["model"])
            self.model = AutoModel.from_pretrained(
                embedder["model"], dtype="float32", use_kernels=False
            )

    def route(self, said: Sequence[str]) -> list[str]:
        """For each thing that the user said in one conversation, who answers it."""
        names, place = [], None
        for text in (self.code.own_words(each.strip()) for each in said):
            vectors = self.embed(text) if self.spec["embedder"] else None
            [reading] = self.head.read([text], vectors, self.spec["caution"])
            place, _ = self.code.choose(reading, place)
            names.append(self.spec["specialists"][place])
        return names

    def embed(self, text: str) -> Any:
        longest = self.spec["embedder"]["max_tokens"]
        ids = self.tokenizer(text, truncation=True, max_length=longest, return_tensors="pt")
        vector = self.model(**ids).last_hidden_state.detach().sum(1)
        return (vector / vector.norm()).numpy()


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    print("\n".join(Router(Path(__file__).parent).route(sys.argv[1:])))
