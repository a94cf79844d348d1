"""What Pawl writes as GGUF is what llama.cpp computes, or else it is refused."""

import json
import shutil
import urllib.request

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split
from transformers import PreTrainedTokenizerFast
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

from pawl.core.errors import InputError
from pawl.engine import gguf_writer, weights
from pawl.engine.chat import ChatTokenizer
from tests import tiny
from tests.executors.rigs import DIRECT, gguf_of, needs_llama, random_adapter

TEXT = "I'LL pay  12345.67 €,\r\n\r\n it's (really)   9 水果\tcafé's नमस्ते x_y!!\n    <|im_end|> a\n"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PLAIN, BYTES = ByteLevel(add_prefix_space=False), ByteLevel(add_prefix_space=False, use_regex=False)
CUTS = {
    "gpt-2": PLAIN,
    "smollm": Sequence([Digits(individual_digits=True), PLAIN]),
    "llama-bpe": Sequence([Split(Regex(LLAMA3), "isolated"), BYTES]),
    "qwen2": Sequence([Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated"), BYTES]),
    "dbrx": Sequence([Split(Regex(LLAMA3), "removed", invert=True), BYTES]),
    "qwen35": Sequence([Split(Regex(PRETOKENIZE_REGEX), "isolated"), BYTES]),
}


@pytest.fixture
def base(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "base")


def retokenized(base, cut, *, whole_words=False, normalizer=None):
    """Its merges cross every border between words, so that each way of cutting shows."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = BYTES, decoders.ByteLevel()
    special, letters = ["<|pad|>", "<|im_start|>", "<|im_end|>"], ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=370, special_tokens=special, initial_alphabet=letters, show_progress=False
    )
    bpe.train_from_iterator([TEXT[n : n + 2] for n in range(len(TEXT))], trainer)
    bpe.pre_tokenizer, bpe.normalizer, bpe.model.ignore_merges = cut, normalizer, whole_words
    options = {"eos_token": "<|im_end|>", "chat_template": tiny.CHATML}
    PreTrainedTokenizerFast(tokenizer_object=bpe, **options).save_pretrained(base)
    return ChatTokenizer(base, 370).tokenizer


@needs_llama
@pytest.mark.parametrize("name", CUTS)
def test_llama_cpp_cuts_text_as_the_tokenizer_does(name, base, tmp_path, started):
    alike = {"llama-bpe", "dbrx"} if name in ("llama-bpe", "dbrx") else {name}
    others = {tuple(retokenized(base, CUTS[n]).encode(TEXT)) for n in CUTS if n not in alike}
    right = retokenized(base, CUTS[name], whole_words=name == "llama-bpe").encode(TEXT)
    started.start("llama-server", "-m", gguf_of(base, tmp_path))
    body = json.dumps({"content": TEXT, "add_special": True}).encode()
    with DIRECT.open(urllib.request.Request(f"{started.url}/tokenize", body)) as answer:
        assert json.load(answer)["tokens"] == right
    assert tuple(right) not in others


@pytest.mark.parametrize(
    ("cut", "options"),
    [
        (ByteLevel(add_prefix_space=True), {}),
        (BYTES, {}),
        (Sequence([Split(Regex(LLAMA3), "removed"), BYTES]), {}),
        (Sequence([Digits(individual_digits=False), PLAIN]), {}),
        (CUTS["qwen2"], {"whole_words": True}),
        (PLAIN, {"normalizer": normalizers.Lowercase()}),
    ],
)
def test_a_tokenizer_that_it_would_not_follow_is_refused(base, cut, options):
    retokenized(base, cut, **options)
    assert "this tokenizer" in gguf_writer.why_no_base(base)


def reconfigure(base, **changes):
    file = base / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model_type": "mistral", "sliding_window": 16}, "sliding window"),
        ({"hidden_act": "gelu"}, "activation"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantised"),
    ],
)
def test_a_setting_that_it_would_ignore_is_refused(base, tmp_path, changes, said):
    reconfigure(base, **changes)
    with pytest.raises(InputError, match=f"(?s){said}.*convert_hf_to_gguf"):
        gguf_writer.write_base(base, tmp_path / "base.gguf")


def test_nothing_is_merged_into_quantised_weights(base, tmp_path):
    reconfigure(base, quantization_config={"quant_method": "fp8"})
    with pytest.raises(InputError, match="quantised"):
        weights.write_merged(base, random_adapter(base, 1), tmp_path / "merged")
