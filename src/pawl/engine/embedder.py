"""Sentence embeddings: an encoder's mean over tokens, as sentence-transformers takes it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

_BATCH = 32
MAX_TOKENS = 256


class MeanEmbedder:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True
        ).eval()

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.empty((len(texts), self._model.config.hidden_size), np.float32)
        # Texts of like length share a batch, so that little of it is padding.
        order = sorted(range(len(texts)), key=lambda n: len(texts[n]))
        for start in range(0, len(order), _BATCH):
            chosen = order[start : start + _BATCH]
            inputs = self._tokenizer(
                [texts[n] for n in chosen],
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                return_tensors="pt",
            )
            hidden = self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
            vectors[chosen] = torch.nn.functional.normalize(hidden.sum(1)).numpy()
        return vectors
