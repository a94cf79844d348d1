"""What a user may set of the loop: `[improve]` in `pawl.toml`, and the stages to skip."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self, get_args

from pydantic import Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from pawl.core.executors import TrainConfig
from pawl.core.record import Record

Stage = Literal["discover", "attempt", "audit", "search", "select", "train", "gate"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Transform = Literal["values", "distractor", "joined"]

# The training methods. They are named and not imported, since every command reads the settings.
METHODS = {
    "passing": "pawl.improve.methods.passing:RejectionSampling",
    "grpo": "pawl.improve.methods.grpo:Grpo",
    "distil": "pawl.improve.methods.distil:ContextDistillation",
}

# A small set needs smaller batches and more passes, to reach enough steps.
ENOUGH_ROWS = 2000
# Adam's step ignores how large the weights are, and bases differ in that tenfold.
_RATE, _RATE_IS_FOR_RMS = 1e-3, 0.075


@dataclass(frozen=True)
class StageSwitches:
    """Says what `--skip` and `--pasteable` turn off.

    Nothing else reads the list of skipped stages. A skipped stage stores a plain result in place
    of its work. The properties are what its absence means for the other stages.
    """

    skipped: Collection[Stage] = ()
    pasteable: bool = False
    """Whether only the text of prompts may change. Such a plan also skips training."""

    def skips(self, stage: str) -> bool:
        return stage in self.skipped

    @property
    def makes_tasks(self) -> bool:
        """Tells whether synthetic tasks are made, which selection also does."""
        return not self.skips("discover")

    @property
    def attempts(self) -> bool:
        """Tells whether tasks are attempted, which GRPO does while it trains."""
        return not self.skips("attempt")

    @property
    def flags_successes(self) -> bool:
        """Tells whether passing answers are checked for reward hacking, in GRPO's rounds too."""
        return not self.skips("audit")

    @property
    def changes_harness(self) -> bool:
        """Tells whether the harness may change: its router, and before and after training too."""
        return not self.skips("search")

    @property
    def trains(self) -> bool:
        return not self.skips("train")

    @property
    def gates(self) -> bool:
        """Tells whether the gate runs, so that time is kept back for it."""
        return not self.skips("gate")


class ImproveSettings(Record):
    """How `pawl improve` attempts tasks, searches for a better harness and trains."""

    tasks: int = Field(default=2000, ge=1, le=100_000)
    """The most tasks that one generation attempts, and the most synthetic tasks that it makes from
    each source."""
    tries: int = Field(default=8, ge=1, le=256)
    """The most attempts at one task in one generation."""
    pass_mark: float | None = Field(default=None, gt=0, le=1)
    """The lowest score that counts as a pass and is learnt from. If unset, an attempt passes at 1,
    and a retry that beats the first attempt is learnt from too."""
    replay: bool = False
    """Also practises whole turns from a log, with the tool results that the log recorded."""
    transforms: tuple[Transform, ...] = get_args(Transform)
    """How synthetic tasks are made from tasks whose answer is known. `values` swaps in argument
    values from other answers, `distractor` adds an irrelevant English sentence, and `joined`
    combines two requests into one."""
    generator: str = ""
    """Your own function that makes tasks, or a `Scenario` class, as `FILE.py:NAME`."""
    writer: str = ""
    """A model that rewords and invents practice tasks: the name of an `[endpoints.NAME]`, a folder,
    a name on the Hugging Face Hub, or `self` for the pair's own model."""
    proposers: tuple[str, ...] = ()
    """Your own functions that propose changes to the harness, each as `FILE.py:NAME`."""
    reflector: str = ""
    """A model that reads failed attempts and rewrites the prompt. It is named as `writer` is."""
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The model that finds few-shot examples by meaning. With `""` they are found by shared
    words."""
    method: str = "passing"
    """The training method. `passing` is rejection sampling: it learns from references and from
    attempts that passed. `grpo` learns from the differences in score between attempts. `distil`
    teaches the weights what a long prompt says."""
    rank: int = Field(default=16, ge=1, le=512)
    """The rank of the LoRA adapter."""
    learning_rate: float = Field(default=0, ge=0, le=1)
    """The learning rate for a new adapter. Further training and GRPO use a fraction of it. With 0,
    it follows the size of the base's weights: about 0.0025 for SmolLM2-135M, and a tenth of that
    for Granite 4."""
    batch_size: int = Field(default=0, ge=0)
    """The episodes in one training step. With 0, Pawl chooses by the size of the training set."""
    epochs: float = Field(default=0, ge=0, le=1000)
    """The passes over the training set. With 0, Pawl chooses, and gives a small set more passes."""
    teacher: str = ""
    """A stronger model that attempts the practice tasks that the pair fails, so that the pair can
    learn from its passes. It is named as `writer` is, but cannot be `self`. It needs the method
    `passing`."""
    teacher_tokens: int = Field(default=1_000_000, ge=0, le=10**12)
    """The most tokens that the teacher may read and write, over the life of the workspace."""

    @field_validator("method")
    @classmethod
    def _is_known(cls, method: str) -> str:
        if method not in METHODS:
            names = ", ".join(map(repr, METHODS))
            raise PydanticCustomError("method", "Input should be one of {names}", {"names": names})
        return method

    @model_validator(mode="after")
    def _can_learn_from_teacher(self) -> Self:
        if self.teacher == "self":
            raise ValueError("the teacher is another model than the pair: name one")
        if self.teacher and self.method != "passing":
            raise ValueError(
                f'the method "{self.method}" learns nothing from a teacher: use "passing"'
            )
        return self

    def train_config(self, examples: int, seed: int) -> TrainConfig:
        """Returns the hyperparameters for training on this many examples."""
        return TrainConfig(
            rank=self.rank,
            learning_rate=self.learning_rate or _RATE,
            batch_size=self.batch_size or (8 if examples > ENOUGH_ROWS else 4),
            epochs=self.epochs or min(8, max(2, math.ceil(ENOUGH_ROWS / max(1, examples)))),
            seed=seed,
            weight_rms=0 if self.learning_rate else _RATE_IS_FOR_RMS,
        )


TEMPLATE = """\
[improve]
# tasks = 2000  # the most that a generation attempts, and the most that it makes
# tries = 8  # the most at one task in a generation
# pass_mark = 0.8  # learn only from this score up. Unset: from 1, and from any gain on a retry
# replay = false  # also practise a log's turns whole, on its recorded results
# transforms = ["values", "distractor", "joined"]  # ways to vary a task whose answer is known
# generator = ""  # FILE.py:NAME, which makes a task of a given difficulty
# writer = ""  # a model that writes tasks: "self", an endpoint's name, or as under [base]
# proposers = []  # each FILE.py:NAME, which proposes changes to the harness
# reflector = ""  # a model that reads failures and rewrites the prompt, named as the writer is
# teacher = ""  # a model that attempts the tasks that the pair fails, named as the writer is
# teacher_tokens = 1000000  # the most that it may read and write, over the workspace's life
# embedder = "sentence-transformers/all-MiniLM-L6-v2"  # "": find examples by words alone
# method = "passing"  # or "grpo", or "distil"
# rank = 16
# learning_rate = 0  # 0: by the size of the base's weights
# batch_size = 0  # 0: 8, or 4 for a small set
# epochs = 0  # 0: 2, and up to 8 the first time that a small set is trained on
"""
