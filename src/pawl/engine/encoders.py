"""Runs the small encoder models: sentence embeddings, entailment and named entities."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from pawl.core.errors import InputError

_BATCH = 32
EMBEDDER_MAX_TOKENS = 256


def _load(model_class: Any, folder: Path) -> Any:
    """Loads an encoder in float32, with no pickle and no kernel from the hub."""
    return model_class.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, use_kernels=False
    ).eval()


class MeanEmbedder:
    """Embeds a text as the mean over its tokens, as sentence-transformers does."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = _load(transformers.AutoModel, folder)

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
                max_length=EMBEDDER_MAX_TOKENS,
                return_tensors="pt",
            )
            hidden = self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
            vectors[chosen] = torch.nn.functional.normalize(hidden.sum(1)).numpy()
        return vectors


_NLI_BATCH = 16
_LABELS = ("entailment", "contradiction")


class EntailmentClassifier:
    """A natural language inference (NLI) model: does one text entail or contradict another?"""

    def __init__(self, folder: Path) -> None:
        transformers.utils.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(folder)
        columns = {label.lower(): column for column, label in config.id2label.items()}
        if not all(label in columns for label in _LABELS):
            raise InputError(
                "this is not an NLI model: its labels lack `entailment` or `contradiction`",
                file=folder / "config.json",
                mend="Name another model under [entailment] in pawl.toml.",
            )
        self._columns = [columns[label] for label in _LABELS]
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = _load(transformers.AutoModelForSequenceClassification, folder)

    @torch.inference_mode()
    def classify(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, float]]:
        """Returns P(entailment) and P(contradiction) for each premise and hypothesis."""
        found: dict[int, tuple[float, float]] = {}
        # Texts of like length share a batch, so that little of it is padding.
        order = sorted(range(len(pairs)), key=lambda n: sum(map(len, pairs[n])))
        for start in range(0, len(order), _NLI_BATCH):
            chosen = order[start : start + _NLI_BATCH]
            premises, hypotheses = ([pairs[n][side] for n in chosen] for side in (0, 1))
            inputs = self._tokenizer(
                premises, hypotheses, padding=True, truncation=True, return_tensors="pt"
            )
            rows = self._model(**inputs).logits.softmax(-1)[:, self._columns]
            found.update(zip(chosen, map(tuple, rows.tolist()), strict=True))
        return [found[n] for n in range(len(pairs))]


_WINDOW, _OVERLAP = 256, 32


class EntityTagger:
    """A named-entity recogniser that tags at least people and places."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        labels = transformers.AutoConfig.from_pretrained(folder).id2label
        self._kinds = [labels[n].rpartition("-")[2] for n in range(len(labels))]
        if not {"PER", "LOC"} <= {*self._kinds}:
            mend = "Name a model that tags PER and LOC, such as dslim/bert-base-NER."
            raise InputError("this model tags no people and places", file=folder, mend=mend)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = _load(transformers.AutoModelForTokenClassification, folder)

    @torch.inference_mode()
    def tag(self, text: str) -> list[tuple[int, int, dict[str, float]]]:
        """Returns the span of each word's first token, with each entity type's probability.

        A long text is read in windows that overlap, so some words come twice.
        """
        windows = self._tokenizer(
            text,
            truncation=True,
            max_length=_WINDOW,
            stride=_OVERLAP,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        tagged = []
        for n, ids in enumerate(windows["input_ids"]):
            rows = self._model(input_ids=torch.tensor([ids])).logits[0].softmax(-1).tolist()
            words = windows.word_ids(n)
            for place, (start, end) in enumerate(windows["offset_mapping"][n]):
                # Such models are trained on the first token of each word alone.
                if words[place] is not None and words[place] != words[place - 1]:
                    kinds = dict.fromkeys(self._kinds, 0.0)
                    for kind, probability in zip(self._kinds, rows[place], strict=True):
                        kinds[kind] += probability
                    tagged.append((start, end, kinds))
        return tagged
