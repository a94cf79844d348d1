"""Turns training examples into rows of tokens, and computes their loss and its gradient.

The loss is cross-entropy on the reply (supervised fine-tuning), or GRPO's clipped objective for an
example that has an advantage. That objective follows the defaults of TRL's `GRPOTrainer`: it is
averaged over a batch's tokens, and has no KL term.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from pawl.core.digests import digest
from pawl.core.errors import TrainingError
from pawl.core.executors import TrainingExample
from pawl.core.prefixes import common_prefix
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.chat import ChatTokenizer
from pawl.engine.grammar import Tokens, few_columns
from pawl.engine.hardware import is_out_of_memory
from pawl.engine.layers import Lora
from pawl.engine.network import Network
from pawl.engine.thinking import ReplyMatcher, thought_in

# How far a token's probability may move from what it was when it was sampled.
CLIP = 0.2

_TRAINING = "training"


@dataclass(frozen=True)
class PolicyTargets:
    """The choices that a sampled reply made, for GRPO. Tokens that were forced carry no loss."""

    advantage: float
    places: list[int]
    logprobs: list[float]
    allowed: list[Tokens | None]


@dataclass(frozen=True)
class TokenRow:
    """One example's prompt and reply, as token ids."""

    tokens: list[int]
    start: int
    """Loss falls on the tokens from here on. It is placed by position, never by a token's id."""
    policy: PolicyTargets | None = None
    forced: range = range(0)
    """The places of the tokens with which Pawl closed the model's thinking. They carry no loss."""

    @property
    def places(self) -> Sequence[int]:
        if self.policy:
            return self.policy.places
        places = range(self.start, len(self.tokens))
        return [place for place in places if place not in self.forced] if self.forced else places

    @property
    def allowed(self) -> list[Tokens | None]:
        return self.policy.allowed if self.policy else [None] * len(self.places)


def row_of(example: TrainingExample, chat: ChatTokenizer, context: int) -> TokenRow | None:
    """Tokenises an example, or returns None if it is too long.

    A row is never truncated, since that would teach the model not to stop. A reply with no thinking
    is learned with thinking off, since it would otherwise teach the model to think nothing.
    """
    prompt = example.prompt
    reply = list(example.sampled.token_ids if example.sampled else ())
    if not (reply and (example.advantage is not None or _decodes_to(reply, example, chat))):
        thinking = _thinking_ids(example, chat)
        prompt = prompt if thinking else replace(prompt, thinking_tokens=0)
        reply = thinking + chat.answer_ids(example.reply, prompt)
    asked = chat.encode(prompt)
    tokens = asked + reply
    if len(tokens) > context:
        return None
    if example.advantage is None:
        thought = thought_in(reply, chat, prompt)
        forced = range(len(asked) + thought.written, len(asked) + thought.length)
        return TokenRow(tokens, len(asked), forced=forced)
    policy = _policy(example, example.advantage, len(asked), chat)
    return TokenRow(tokens[: max(policy.places, default=0) + 1], len(asked), policy)


def example_digest(example: TrainingExample) -> str:
    sampled = example.sampled and example.sampled.digest()
    return digest(
        [[m.text() for m in example.prompt.messages], example.reply, sampled, example.advantage]
    )


def _decodes_to(ids: Sequence[int], example: TrainingExample, chat: ChatTokenizer) -> bool:
    """Says whether `ids` are the example's reply, after any thinking that its prompt asks for.

    Ids sampled before a rebase are another tokenizer's.
    """
    if max(ids) >= chat.vocabulary:
        return False
    thought = thought_in(ids, chat, example.prompt)
    spoken = [token for token in ids[thought.length :] if token not in chat.stops]
    return thought.is_over and chat.text(spoken) == example.reply


def _thinking_ids(example: TrainingExample, chat: ChatTokenizer) -> list[int]:
    """Tokenises an example's thinking and what closes it, as far as its prompt has room for it."""
    limit = chat.thinking_limit(example.prompt.thinking_tokens)
    ids = chat.plain_ids(example.thinking)[:limit] if example.thinking else []
    return ids and ids + chat.template_ids(chat.closing(example.prompt))


def _policy(
    example: TrainingExample, advantage: float, start: int, chat: ChatTokenizer
) -> PolicyTargets:
    """Follows the grammar as sampling did, to find where the model chose, and among what."""
    step, matcher = example.sampled, ReplyMatcher(chat, example.prompt)
    if step is None or not step.token_ids or len(step.logprobs) != len(step.token_ids):
        raise TrainingError(
            "GRPO needs the token ids and log-probabilities that were sampled, and has none",
            mend="Attempt the tasks on the embedded engine.",
        )
    policy, forced = PolicyTargets(advantage, [], [], []), 0
    for place, (token, logprob) in enumerate(
        zip(step.token_ids, step.logprobs, strict=True), start
    ):
        if not matcher.accepts(token):
            raise TrainingError("a reply was not sampled under the constraint that it trains under")
        if forced := forced or len(matcher.forced()):
            forced -= 1
        elif (allowed := matcher.allowed()) is None or len(allowed) > 1:
            policy.places.append(place)
            policy.logprobs.append(logprob)
            policy.allowed.append(allowed)
        matcher.take(token)
    return policy


def loss_and_gradient(
    logits: Tensor, rows: Sequence[TokenRow], columns: Tokens | None
) -> tuple[float, Tensor]:
    """Returns the summed loss and its gradient, in one buffer where autograd would use four.

    `logits` is [the rows' places, `columns` or the vocabulary].
    """
    targets = np.array([row.tokens[place] for row in rows for place in row.places])
    chosen = torch.from_numpy(targets if columns is None else columns.searchsorted(targets))
    cells = (torch.arange(len(targets), device=logits.device), chosen.to(logits.device))
    if any(row.policy for row in rows):
        logits = logits.masked_fill(_forbidden(rows, columns, logits), -torch.inf)
    gradient = logits.log_softmax(-1, dtype=torch.float32)
    loss, weights = _terms(gradient[cells].cpu(), rows)
    gradient.exp_()[cells] -= 1
    return loss, gradient.mul_(weights.to(gradient.device)[:, None])


def _terms(logprobs: Tensor, rows: Sequence[TokenRow]) -> tuple[float, Tensor]:
    """Returns the summed loss, and how fast it falls with each token's log-probability."""
    loss, weights = 0.0, []
    for row, own in zip(rows, logprobs.split([len(row.places) for row in rows]), strict=True):
        if row.policy is None:
            loss -= own.sum().item()
            weights.append(torch.ones_like(own))
            continue
        ratio = (own - torch.tensor(row.policy.logprobs)).exp()
        gain = ratio * row.policy.advantage
        clipped = ratio.clamp(1 - CLIP, 1 + CLIP) * row.policy.advantage
        loss -= torch.minimum(gain, clipped).sum().item()
        weights.append(gain * (gain <= clipped))
    return loss, torch.cat(weights)


def _forbidden(rows: Sequence[TokenRow], columns: Tokens | None, logits: Tensor) -> Tensor:
    forbidden = np.ones(logits.shape, np.bool_)
    for line, tokens in zip(forbidden, (a for row in rows for a in row.allowed), strict=True):
        if tokens is None:
            line[:] = False
        else:
            line[tokens if columns is None else columns.searchsorted(tokens)] = False
    return torch.from_numpy(forbidden).to(logits.device)


class Gradients:
    """Computes a batch's gradient, in micro-batches that fit a memory limit."""

    def __init__(self, network: Network, memory: int) -> None:
        """`memory`: the bytes that activations may take."""
        self._network = network
        self._memory = memory
        widths = sum(n.in_features + n.out_features for n in network.linears.values())
        # Autograd keeps about one value for each input and output of each linear layer,
        # and two copies of each row of logits.
        self._token_bytes = widths * network.dtype.itemsize
        self._target_bytes = 2 * 4 * network.vocabulary

    def accumulate(self, rows: Sequence[TokenRow], lora: Lora) -> tuple[float, int]:
        """Sets the gradient of the mean loss per target. Returns it, and the tokens computed.

        When a GPU runs out of memory, the batch begins again in smaller parts.
        """
        while True:
            for matrix in itertools.chain(*lora.values()):
                matrix.grad = None
            try:
                return self._accumulate(rows, lora)
            except RuntimeError as error:
                if not is_out_of_memory(error) or self._memory < self._token_bytes:
                    raise
                self._memory //= 2

    def _accumulate(self, rows: Sequence[TokenRow], lora: Lora) -> tuple[float, int]:
        total = sum(len(row.places) for row in rows)
        mean, computed = 0.0, 0
        for part, size in self._parts(rows):
            spans, paths = pack([row.tokens[:-1] for row in part], _TRAINING)
            wanted = [p[n - 1] for row, p in zip(part, paths, strict=True) for n in row.places]
            batch, network = PackedBatch(spans, wanted), self._network
            columns = few_columns([a for row in part for a in row.allowed], network.vocabulary)
            with self._checkpointing(size > self._memory):
                logits = network.logits(batch, {_TRAINING: lora}, columns=columns)
                loss, gradient = loss_and_gradient(logits.detach(), part, columns)
                # torch's own thread for a GPU starts with no CUDA context, and warns of it.
                with torch.autograd.set_multithreading_enabled(False):
                    logits.backward(gradient.div_(total).to(logits.dtype))
            mean += loss / total
            computed += network.tokens_computed(batch)
        if self._network.device.type == "cuda":
            # The pass back is only queued so far, and budgets rest on how long this call takes.
            torch.cuda.synchronize(self._network.device)
        return mean, computed

    def _parts(self, rows: Sequence[TokenRow]) -> Iterator[tuple[list[TokenRow], int]]:
        """Yields micro-batches with their sizes. Sorting brings shared prefixes together."""
        part: list[TokenRow] = []
        size = 0
        for row in sorted(rows, key=lambda row: row.tokens):
            shared = (
                common_prefix(part[-1].tokens, row.tokens) if part and self._network.packed else 0
            )
            whole = len(row.tokens) * self._token_bytes + len(row.places) * self._target_bytes
            added = whole - shared * self._token_bytes
            # Under a prefix that alone passes the limit, checkpointing is on and has room to spare.
            limit = self._memory * (4 if 2 * shared * self._token_bytes > self._memory else 1)
            if part and size + added > limit:
                yield part, size
                part, size, added = [], 0, whole
            part.append(row)
            size += added
        yield part, size

    @contextmanager
    def _checkpointing(self, on: bool) -> Iterator[None]:
        """Keeps only each block's input, and computes the rest again on the way back."""
        model = self._network.model
        if not on or not model.supports_gradient_checkpointing:
            yield
            return
        blocks = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)]
        model.activation_checkpointing_enable()
        for block in blocks:
            block.training = True  # Only the block's own flag: dropout inside it stays off.
        try:
            yield
        finally:
            model.activation_checkpointing_disable()
            model.disable_input_require_grads()
            model.eval()
