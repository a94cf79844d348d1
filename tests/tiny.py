"""Tiny random models, with a tokenizer made on the spot."""

import functools

from pawl.core.digests import digest_bytes

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITH_TOOLS = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{% if not loop.first %}{{ '\n' }}{% endif %}"
    '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_WORDS = (
    "system user assistant apple pear plum cherry dog cat horse sheep red green blue yellow fruit "
    "animal colour the a is of my please tell me about what name arguments city weather light"
)
_SMALL = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
}
ARCHITECTURES = {
    "llama": _SMALL,
    "qwen3": _SMALL | {"head_dim": 16},
    "gemma2": _SMALL | {"head_dim": 16, "sliding_window": 6, "attn_logit_softcapping": 2.0},
    "gemma3_text": _SMALL
    | {"head_dim": 16, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.1},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.1},
}


def tokenizer(template=CHATML):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=480,
        special_tokens=["<|pad|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([_WORDS, *_WORDS.split()], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="<|im_end|>", pad_token="<|im_end|>", chat_template=template
    )


@functools.cache
def model_folder(root, architecture="llama", template=CHATML):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = root / f"{architecture}-{digest_bytes(repr(template).encode())[:6]}"
    words = tokenizer(template)
    ids = {"vocab_size": len(words), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **ARCHITECTURES[architecture], **ids)
    # Published models hold 16 bits, which the engine keeps compact. Qwen3 stands for the others.
    dtype = torch.float32 if architecture == "qwen3" else torch.bfloat16
    AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


@functools.cache
def embedder_folder(root):
    import torch
    from transformers import BertConfig, BertModel

    words = tokenizer()
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(words), intermediate_size=32, **sizes)
    BertModel(config).save_pretrained(root / "embedder")
    words.save_pretrained(root / "embedder")
    return root / "embedder"


def reference(folder):
    """Plain transformers, which the engine must agree with."""
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", dtype="float32"
    )


def peft_model(folder, seed, **options):
    """The reference, with a random adapter made by PEFT itself."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    defaults = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "init_lora_weights": False}
    config = LoraConfig(task_type="CAUSAL_LM", **defaults | options)
    return get_peft_model(reference(folder), config).eval()
