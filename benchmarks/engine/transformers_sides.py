"""transformers with PEFT, transformers' continuous batching, and TRL."""

import time
from dataclasses import replace
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel

from benchmarks.engine.workloads import BATCH, Generate, Setup, Train


def _base(setup: Setup) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(setup.threads)
    # Its optional kernels are downloads, which a machine with no network cannot make.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        setup.base, dtype=setup.peer_dtype, use_kernels=False
    )
    model.generation_config.eos_token_id = None
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


def adapted(setup: Setup, merged: bool) -> Any:
    model = PeftModel.from_pretrained(_base(setup), setup.adapters[0], autocast_adapter_dtype=False)
    return (model.merge_and_unload() if merged else model).eval()


def _sampling(work: Generate) -> dict[str, Any]:
    chance = {"temperature": work.temperature, "top_k": 0} if work.temperature else {}
    return {"max_new_tokens": work.new_tokens, "do_sample": bool(chance), **chance}


class Generating:
    def __init__(self, setup: Setup, *, batch: int, merged: bool, batches: int = 99) -> None:
        """`generate` shares nothing between batches, so `batches` of them can stand for all."""
        self._model, self._batch, self._batches = adapted(setup, merged), batch, batches

    @torch.inference_mode()
    def run(self, work: Generate) -> float:
        rows = sorted((ids for ids in work.prompts for _ in range(work.samples)), key=len)
        starts = range(0, len(rows), self._batch)[: self._batches]
        started = time.perf_counter()
        for start in starts:
            batch = rows[start : start + self._batch]
            width = max(map(len, batch))
            ids = torch.tensor([[0] * (width - len(row)) + row for row in batch])
            ids = ids.to(self._model.device)
            out = self._model.generate(input_ids=ids, attention_mask=ids != 0, **_sampling(work))
            assert len(out[0].tolist()) == width + work.new_tokens
        return (time.perf_counter() - started) * len(rows) / len(rows[: len(starts) * self._batch])


class Continuous:
    def __init__(self, setup: Setup, *, page: int, requests: int, rows: int, tokens: int) -> None:
        """`rows` of the work stand for all, with the shared prefix and the set-up paid once."""
        self._model, self._rows = adapted(setup, merged=True), rows
        self._options = {
            "page_size": page,
            "num_blocks": max(20_000, 1200 * requests) // page,
            "max_requests_per_batch": requests,
            "max_batch_tokens": tokens,
        }

    def run(self, work: Generate) -> float:
        rows = [ids for ids in work.prompts for _ in range(work.samples)]
        part = rows[: self._rows]
        once = self._time(rows[:1], replace(work, new_tokens=1))
        return once + (self._time(part, work) - once) * len(rows) / len(part)

    def _time(self, rows: list[list[int]], work: Generate) -> float:
        config = transformers.GenerationConfig(eos_token_id=-1, pad_token_id=0, **_sampling(work))
        batching = transformers.ContinuousBatchingConfig(**self._options)
        started = time.perf_counter()
        replies = self._model.generate_batch(rows, config, batching, warmup=False)
        assert [len(r.generated_tokens) for r in replies.values()] == [work.new_tokens] * len(rows)
        return time.perf_counter() - started


class Trl:
    def __init__(self, setup: Setup, *, batch: int) -> None:
        self._setup, self._batch = setup, batch

    def run(self, work: Train) -> float:
        from datasets import Dataset, disable_progress_bars
        from trl import SFTConfig, SFTTrainer

        disable_progress_bars()
        rows = [
            {"input_ids": prompt + reply, "completion_mask": [0] * len(prompt) + [1] * len(reply)}
            for prompt, reply in work.rows
        ]
        config = SFTConfig(
            output_dir=str(self._setup.scratch / "trl"),
            per_device_train_batch_size=self._batch,
            gradient_accumulation_steps=BATCH // self._batch,
            train_sampling_strategy="group_by_length",
            num_train_epochs=1,
            completion_only_loss=True,
            activation_checkpointing=False,
            bf16=False,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            _base(self._setup),
            config,
            train_dataset=Dataset.from_list(rows),
            processing_class=transformers.AutoTokenizer.from_pretrained(self._setup.base),
            peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        started = time.perf_counter()
        trainer.train()
        return time.perf_counter() - started
