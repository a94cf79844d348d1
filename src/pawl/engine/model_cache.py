"""Generates through transformers' own cache, for models that cannot be packed.

A sequence's `State` is one row of such a cache: keys and values, and the states of recurrent and
convolutional layers. Rows that run together are joined into one cache, padded on the left as
`generate` pads them, and stay in it for as long as the same rows run together.
"""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils
from transformers.generation.utils import ALL_CACHE_NAMES

# Two rows that part after three tokens, and a shorter one. Each ends in three tokens of its own.
PROBE = ([5, 9, 3, 7, 2, 11], [5, 9, 3, 8, 4, 10], [6, 1, 12, 13])

# The kinds of layer whose contents `_join` knows. A subclass may hold more.
_JOINABLE = (
    cache_utils.DummyLayer,
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)


@dataclass(eq=False)
class State:
    """What a model keeps of a sequence's first `length` tokens."""

    length: int = 0
    cache: Any = None
    row: int = 0
    rows: int = 1
    """How many rows `cache` has."""
    shared: bool = False
    """Whether other states read this cache too, so that a pass must work on a copy."""
    in_layers: tuple[Tensor, ...] = ()
    """What RecurrentGemma keeps in its layers, and not in the cache."""

    def snapshot(self) -> "State":
        """Returns a state that stays as it is when this one goes on."""
        if self.rows > 1:
            self.cache, self.row, self.rows = _join([self]), 0, 1
        self.shared = True
        return replace(self)


@dataclass(frozen=True)
class StateSpan:
    """The tokens that follow a state."""

    adapter: str | None
    tokens: list[int]
    state: State


@dataclass(frozen=True)
class StateBatch:
    """Spans of one length. Spans of one adapter stand together."""

    spans: list[StateSpan]
    wanted: list[int]
    """The spans, by index, whose last token's logits are needed."""

    @property
    def size(self) -> int:
        return sum(len(span.tokens) for span in self.spans)


@dataclass(frozen=True)
class StateLayout:
    """The size of a model's state, and what its cache was seen to allow."""

    fixed_bytes: int
    token_bytes: int
    joins: bool
    """Whether sequences can run in one batch."""
    chunks: bool
    """Whether a state can take several tokens at once. Some models do that only from the start."""
    mixes_adapters: bool = True
    """Whether the sequences of a batch can have different adapters."""

    def bytes_for(self, tokens: int) -> int:
        return self.fixed_bytes + tokens * self.token_bytes


class CachedPass:
    """Runs a model on the next tokens of some states, and moves the states past them."""

    def __init__(self, model: Any, device: torch.device) -> None:
        self._model, self._device = model, device
        self._takes_positions = "position_ids" in inspect.signature(model.forward).parameters
        self._name = "cache"
        self._in_layers = [
            (layer, name)
            for layer in model.modules()
            for name in ("conv1d_state", "recurrent_states")
            if hasattr(layer, name)
        ]
        # A probe in 16 bits is too coarse, or too short, to show what these models cannot do.
        kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
        counts_padding = "chunked_attention" in kinds or (
            not self._takes_positions
            and any("Position" in type(m).__name__ for m in model.modules())
        )
        self.may_join = not (self._in_layers or counts_padding)
        self.may_chunk = not self._in_layers

    def __call__(self, spans: Sequence[StateSpan]) -> Tensor:
        states, width = [span.state for span in spans], len(spans[0].tokens)
        ids = torch.tensor([span.tokens for span in spans], device=self._device)
        inputs: dict[str, Any] = {"input_ids": ids}
        lengths = [state.length for state in states]
        starts = torch.tensor(lengths, device=self._device)[:, None]
        if self._takes_positions:
            inputs["position_ids"] = starts + torch.arange(width, device=self._device)
        longest = max(lengths)
        if longest:
            inputs[self._name] = _cache_of(states)
        elif self._in_layers:
            inputs[self._name] = cache_utils.DynamicCache(config=self._model.config)
        # Only keys and values are padded, and Mamba would misread a mask of its past.
        if min(lengths) < longest and any(hasattr(x, "keys") for x in inputs[self._name].layers):
            places = torch.arange(longest + width, device=self._device)
            inputs["attention_mask"] = (places >= longest - starts).long()
        for (layer, name), held in itertools.zip_longest(self._in_layers, states[0].in_layers):
            setattr(layer, name, held)
        for state in states:
            state.cache = None  # The caches that were joined need not outlive the pass's start.
        output = self._model(**inputs, use_cache=True)
        # A model that hands back no cache is found out by its logits, when it is probed.
        self._name = next((name for name in ALL_CACHE_NAMES if name in output), self._name)
        cache = output.get(self._name, inputs.get(self._name))
        for row, state in enumerate(states):
            state.length += width
            state.cache, state.row, state.rows, state.shared = cache, row, len(states), False
            state.in_layers = tuple(getattr(layer, name) for layer, name in self._in_layers)
        logits: Tensor = output.logits
        return logits.squeeze(0)


def probe(
    run: Callable[[StateBatch], Tensor],
    agrees: Callable[[Callable[[], Tensor]], bool],
    limits: CachedPass,
) -> StateLayout | None:
    """Finds the fastest use of a model's cache that gives the right logits after `PROBE`'s rows.

    Returns None if there is none. `agrees` calls a function for those logits, and judges them.
    """

    def feed(states: Sequence[State], rows: Sequence[int], width: int) -> Tensor:
        spans = [StateSpan(None, PROBE[n][states[n].length :][:width], states[n]) for n in rows]
        return run(StateBatch(spans, list(range(len(spans)))))

    def reads_state_in_chunks(state: State) -> bool:
        """Mamba-1 scans a chunk from zero, with an error that can be less than rounding's."""
        if not _can_join(state) or not _recurrent_states(state.cache):
            return True
        wrong = replace(state.snapshot(), cache=_join([state]))
        for tensor in _recurrent_states(wrong.cache):
            tensor.fill_(100)
        single, chunk = (
            (feed([state.snapshot()], [0], n) - feed([wrong.snapshot()], [0], n)).norm()
            for n in (1, 2)
        )
        return bool(chunk > single / 10)

    def attempt(joins: bool, chunks: bool) -> Tensor:
        states = [State() for _ in PROBE]
        feed(states, [0], 3)
        states[1] = states[0].snapshot()
        feed(states, [2], 1)
        if joins and not _can_join(states[0]):
            raise NotImplementedError
        if chunks and not reads_state_in_chunks(states[0]):
            raise NotImplementedError
        for width in (2, 1) if chunks else (1, 1, 1):
            logits = [
                feed(states, rows, width) for rows in ([[0, 1, 2]] if joins else [[0], [1], [2]])
            ]
        return torch.cat(logits)

    for joins, chunks in itertools.product((True, False), repeat=2):
        allowed = (limits.may_join or not joins) and (limits.may_chunk or not chunks)
        if allowed and agrees(partial(attempt, joins, chunks)):
            states, sizes = [State()], []
            for width in (2, 1):
                feed(states, [0], width)
                sizes.append(sum(tensor.nbytes for tensor in _tensors_in(states[0], set())))
            each = sizes[1] - sizes[0]
            return StateLayout(max(0, sizes[0] - 2 * each), each, joins, chunks)
    return None


def _can_join(state: State) -> bool:
    """Says whether states of this kind can be joined into one batch."""
    return type(state.cache) is cache_utils.DynamicCache and all(
        type(layer) in _JOINABLE for layer in state.cache.layers
    )


def _recurrent_states(cache: Any) -> list[Tensor]:
    held = (getattr(layer, "recurrent_states", {}).values() for layer in cache.layers)
    return [tensor for tensor in itertools.chain(*held) if tensor is not None]


def _tensors_in(value: Any, seen: set[int]) -> Iterator[Tensor]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item, seen)
    else:
        for item in (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values():
            yield from _tensors_in(item, seen)


def _cache_of(states: Sequence[State]) -> Any:
    """Returns a cache whose rows are these states, which a pass may write to."""
    first = states[0]
    in_place = all(state.cache is first.cache and state.row == n for n, state in enumerate(states))
    if in_place and first.rows == len(states) and not first.shared:
        return first.cache
    return _join(states) if _can_join(first) else copy.deepcopy(first.cache)


def _join(states: Sequence[State]) -> Any:
    """Copies the states' rows into a new cache."""
    cache, longest = copy.copy(states[0].cache), max(state.length for state in states)
    cache.layers = []
    for sources in zip(*(state.cache.layers for state in states), strict=True):
        layer, pairs = copy.copy(sources[0]), list(zip(sources, states, strict=True))
        cache.layers.append(layer)
        vars(layer).update({k: dict(v) for k, v in vars(layer).items() if isinstance(v, dict)})
        if getattr(layer, "keys", None) is not None:
            # A row's own entries are its last: padding, or the edge of a window, comes before.
            layer.keys = _pad_left([old.keys[s.row, ..., -s.length :, :] for old, s in pairs])
            layer.values = _pad_left([old.values[s.row, ..., -s.length :, :] for old, s in pairs])
        if isinstance(layer, cache_utils.DynamicSlidingWindowLayer):
            layer.cumulative_length = longest
        if isinstance(layer, cache_utils.LinearAttentionLayer):
            layer.cumulative_length_linear = layer.cumulative_length_linear.new_tensor(longest)
            for name in ("conv_states", "recurrent_states"):
                held = getattr(layer, name)
                for n in [n for n in held if held[n] is not None]:
                    held[n] = torch.stack([getattr(old, name)[n][s.row] for old, s in pairs])
    return cache


def _pad_left(rows: Sequence[Tensor]) -> Tensor:
    """Stacks tensors of [heads, positions, width], with zeros before the shorter ones."""
    longest = max(rows, key=lambda row: row.shape[-2])
    joined = longest.new_zeros((len(rows), *longest.shape))
    for target, row in zip(joined, rows, strict=True):
        target[..., longest.shape[-2] - row.shape[-2] :, :] = row
    return joined
