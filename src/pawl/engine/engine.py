"""The embedded executor. Each step schedules a batch, runs the network, and chooses tokens."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace

import torch

from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.core.executors import Adapters, BaseExecutor, ExecutorIdentity, Prompt
from pawl.engine import allocator, batch_sampling, hardware, lora
from pawl.engine.attention import KeyValues
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.chat import ChatTokenizer
from pawl.engine.decoding import ReplyDecoder
from pawl.engine.files import ModelFiles
from pawl.engine.grammar import few_columns
from pawl.engine.layers import Lora
from pawl.engine.network import Network
from pawl.engine.prefix_cache import PrefixCache
from pawl.engine.scheduler import LEAST_CAPACITY, Scheduler, Sequence
from pawl.engine.settings import EngineSettings
from pawl.engine.state_scheduler import StateScheduler

# Raised whenever a change to the engine can change a reply by more than rounding does.
NUMERICS = "embedded-1"
_RESIDENT_ADAPTERS = 16
# Room for the earlier tries of a few hundred tasks, so that a further one costs only what is new.
_KEPT_TOKENS = 16384
# Room for some dozens of episodes to keep their prefixes from step to step, and for their retries.
_EPISODE_TOKENS, _EPISODE_BYTES = 32768, 3 * 2**29
# Room for the states of some dozens of requests to a hybrid of a billion weights.
_STATE_BYTES = 2 * 2**30


class Engine(BaseExecutor):
    """Generates with continuous batching, a prefix cache, and any LoRA adapter for each prompt."""

    def __init__(self, files: ModelFiles, adapters: Adapters, settings: EngineSettings) -> None:
        torch.set_num_threads(hardware.choose_threads(settings))
        device = hardware.choose_device(settings)
        allocator.reuse_freed_memory()
        self.settings = settings
        self.adapters = adapters
        with hardware.within_memory():
            self.network = Network(
                files.folder,
                device,
                hardware.choose_dtype(settings, device),
                four_bit=settings.four_bit,
                otherwise=hardware.float_dtype(device) if settings.dtype == "auto" else None,
            )
        dtype = self.network.numerics
        self.chat = ChatTokenizer(files.folder, self.network.vocabulary)
        self.dialect = self.chat.dialect
        tokenizer, template = self.chat.digests()
        numerics = f"{NUMERICS}-nf4" if settings.four_bit else NUMERICS
        self.identity = ExecutorIdentity(
            base=files.digest, tokenizer=tokenizer, template=template, dtype=dtype, engine=numerics
        )
        self.computed_tokens = 0
        self._scheduler = self._make_scheduler()
        self._store = KeyValues(self._scheduler.capacity)
        self._tickets = itertools.count()
        self._replies: dict[int, ReplyDecoder] = {}
        self._finished: list[ReplyDecoder] = []
        self._resident: OrderedDict[str, Lora] = OrderedDict()

    def submit(self, prompt: Prompt) -> int:
        return self.submit_ids(self.chat.encode(prompt), prompt)

    def submit_ids(self, ids: list[int], prompt: Prompt) -> int:
        """Queues a prompt as `submit` does, with `ids` in place of its messages."""
        with hardware.within_memory():
            self.load([prompt.adapter])  # A bad adapter fails its own request, and no other.
        sequence = Sequence(next(self._tickets), prompt.adapter, list(ids))
        reply = ReplyDecoder(sequence, prompt, self.chat, self.network.context)
        sequence.prompt_tokens, sequence.limit = reply.prompt_tokens, reply.limit
        sequence.continues = prompt.continues
        if reply.finish:
            self._finished.append(reply)
        elif reply.limit > self._store.capacity:
            raise InputError(
                f"a request needs room for {reply.limit:,} tokens, and the engine's cache holds "
                f"{self._store.capacity:,}",
                mend="Raise cache_mb under [engine] in pawl.toml.",
            )
        else:
            self._replies[sequence.ticket] = reply
            self._scheduler.add(sequence)
        return sequence.ticket

    def cancel(self, ticket: int) -> None:
        self._finished = [reply for reply in self._finished if reply.sequence.ticket != ticket]
        if reply := self._replies.pop(ticket, None):
            self._scheduler.remove(reply.sequence)

    def advance(self) -> list[tuple[int, Step]]:
        if self._replies and not self._finished:
            with hardware.within_memory():
                try:
                    self._step()
                except BaseException as error:
                    again = hardware.is_out_of_memory(error) and self._back_off()
                    self._scheduler.restart()
                    if not again:
                        raise
        finished, self._finished = self._finished, []
        return [(reply.sequence.ticket, self._record(reply)) for reply in finished]

    @hardware.within_memory()
    @torch.inference_mode()
    def score(self, prompt: Prompt, text: str) -> list[float]:
        """Returns the model's log-probability of each token of `text`, and of ending there."""
        asked = self.chat.encode(replace(prompt, thinking_tokens=0))
        reply = self.chat.answer_ids(text, prompt)
        spans, [path] = pack([asked + reply[:-1]], prompt.adapter)
        batch = PackedBatch(spans, path[len(asked) - 1 :])
        logits = self.network.logits(batch, self.load([prompt.adapter])).float()
        return logits.log_softmax(-1)[range(len(reply)), reply].tolist()

    def top_logprobs(self, prompts: list[list[int]], count: int) -> list[dict[int, float]]:
        """Returns the base's `count` likeliest tokens after each prompt, with their logprobs."""
        spans, paths = pack(prompts, None)
        with torch.inference_mode():
            logits = self.network.logits(PackedBatch(spans, [path[-1] for path in paths]), {})
            values, ids = logits.float().log_softmax(-1).topk(count)
        rows = zip(ids.tolist(), values.tolist(), strict=True)
        return [dict(zip(*row, strict=True)) for row in rows]

    def load(self, names: Iterable[str | None]) -> dict[str, Lora]:
        """Returns these adapters in memory, evicting the least recently used of the others."""
        needed = dict.fromkeys(name for name in names if name is not None)
        for name in needed:
            if name not in self._resident:
                adapter = self.adapters.get_adapter(name)
                self._resident[name] = lora.decode(adapter, self.network, self.network.dtype)
            self._resident.move_to_end(name)
        while len(self._resident) > max(_RESIDENT_ADAPTERS, len(needed)):
            self._resident.popitem(last=False)
        return {name: self._resident[name] for name in needed}

    @torch.inference_mode()
    def _step(self) -> None:
        batch, ready = self._scheduler.schedule()
        replies = [self._replies[sequence.ticket] for sequence in ready]
        draws = [reply.next_draw() for reply in replies]
        few = few_columns([draw.allowed for draw in draws], self.network.vocabulary)
        adapters = self.load(span.adapter for span in batch.spans)
        logits = self.network.logits(batch, adapters, self._store, few)
        self.computed_tokens += self.network.tokens_computed(batch)
        for reply, choice in zip(replies, batch_sampling.choose(logits, few, draws), strict=True):
            reply.take(choice)
            if reply.finish:
                self._end(reply)

    def _back_off(self) -> bool:
        """Halves the batch and the cache when memory has run out. False if neither can shrink."""
        shrunk = self._scheduler.narrow(max(reply.limit for reply in self._replies.values()))
        self._store = KeyValues(self._scheduler.capacity)
        return shrunk

    def _end(self, reply: ReplyDecoder) -> None:
        self._scheduler.remove(reply.sequence)
        if reply.repeats:
            reply.start()
        if reply.finish:
            self._finished.append(self._replies.pop(reply.sequence.ticket))
        else:
            self._scheduler.add(reply.sequence)

    def _record(self, reply: ReplyDecoder) -> Step:
        assert reply.finish is not None
        return Step(
            text=reply.text,
            finish=reply.finish,
            prompt_tokens=reply.prompt_tokens,
            token_ids=tuple(reply.token_ids),
            logprobs=tuple(choice.logprob for choice in reply.choices),
            rivals=tuple(choice.rival for choice in reply.choices),
            adapter=reply.sequence.adapter,
            thinking=reply.matcher.thought.text,
            thinking_tokens=reply.matcher.thought.length,
        )

    def _make_scheduler(self) -> Scheduler | StateScheduler:
        network, memory = self.network, self.settings.cache_mb * 2**20
        rows, tokens = (128, 512) if network.device.type == "cpu" else (256, 8192)
        if not memory and network.device.type == "cuda":
            memory = hardware.free_bytes(network.device) // 4
        capacity = max(LEAST_CAPACITY, min(network.context, 32768))
        if layout := network.state_layout:
            memory = memory or max(_STATE_BYTES, layout.bytes_for(capacity))
            return StateScheduler(layout, memory, max_rows=rows, max_tokens=tokens)
        if memory and network.bytes_per_token:
            capacity = memory // network.bytes_per_token
            capacity = capacity if self.settings.cache_mb else min(capacity, 2**18)
        cache = PrefixCache(capacity, keep=max(capacity // 4, min(capacity, _KEPT_TOKENS)))
        wider = (
            0 if memory else min(_EPISODE_TOKENS, _EPISODE_BYTES // (network.bytes_per_token or 1))
        )
        return Scheduler(cache, max_rows=rows, max_tokens=tokens, for_episodes=wider)
