"""A tiny random model of each family, saved in the layout of the family's published checkpoints.

Each is built from the class that its published `config.json` names, so the multimodal ones have a
vision tower, and their tensors have the names that a download has.
"""

import functools

from pawl.core.digests import digest_bytes
from tests import tiny

_TEXT = tiny.ARCHITECTURES["llama"]
_HEADS = _TEXT | {"head_dim": 16}
_WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_GRANITE = _TEXT | {
    "shared_intermediate_size": 96,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "embedding_multiplier": 12,
    "attention_multiplier": 0.25,
    "residual_multiplier": 0.5,
    "logits_scaling": 4,
    "tie_word_embeddings": True,
    "mamba_n_heads": 8,
    "mamba_d_state": 8,
    "mamba_chunk_size": 16,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
_QWEN3_5 = _HEADS | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
_GEMMA4 = _HEADS | {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "sliding_window": 6,
    "layer_types": _WINDOW["layer_types"] * 2,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 512,
    "final_logit_softcapping": 30.0,
}

# By family: the class, the text model's sizes, and the rest of a multimodal model's configuration.
FAMILIES = {
    "qwen3": ("Qwen3ForCausalLM", _HEADS, None),
    "qwen3.5": (
        "Qwen3_5ForConditionalGeneration",
        _QWEN3_5,
        {
            "vision_config": {
                "depth": 1,
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_heads": 2,
                "out_hidden_size": 64,
                "patch_size": 2,
                "num_position_embeddings": 4,
            }
        },
    ),
    "llama3": ("LlamaForCausalLM", _TEXT | {"rope_parameters": _LLAMA3_ROPE}, None),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        _HEADS | _WINDOW,
        {
            "vision_config": _VISION
            | {
                "num_attention_heads": 2,
                "image_size": 8,
                "patch_size": 2,
                "vision_use_head": False,
            },
            "mm_tokens_per_image": 4,
        },
    ),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        _GEMMA4,
        {
            "vision_config": _VISION
            | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
            | {"patch_size": 2, "position_embedding_size": 16}
        },
    ),
    "mistral": ("MistralForCausalLM", _HEADS | {"sliding_window": None}, None),
    "granite4": (
        "GraniteMoeHybridForCausalLM",
        _GRANITE | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"},
        None,
    ),
    "granite4-hybrid": (
        "GraniteMoeHybridForCausalLM",
        _GRANITE
        | {"layer_types": ["mamba", "attention"], "position_embedding_type": "nope"}
        | {"num_local_experts": 4, "num_experts_per_tok": 2},
        None,
    ),
    "gpt-oss": (
        "GptOssForCausalLM",
        _HEADS | _WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2},
        None,
    ),
    "lfm2": (
        "Lfm2ForCausalLM",
        _TEXT | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16},
        None,
    ),
    "mamba": (
        "MambaForCausalLM",
        {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.3},
        None,
    ),
    "bloom": ("BloomForCausalLM", tiny.ARCHITECTURES["bloom"], None),
}
# Rarer models, each of which needs something of the engine that no family above does.
OTHERS = {
    "falcon-mamba": ("FalconMambaForCausalLM", FAMILIES["mamba"][1], None),
    "recurrent-gemma": ("RecurrentGemmaForCausalLM", _TEXT | {"num_hidden_layers": 3}, None),
    "rwkv": ("RwkvForCausalLM", {"hidden_size": 32, "num_hidden_layers": 2}, None),
}


def save(folder, family, words=None):
    """Saves a model in bfloat16, with the tokenizer `words` or else `tiny.tokenizer()`."""
    import torch
    import transformers

    words = words or tiny.tokenizer()
    name, sizes, rest = (FAMILIES | OTHERS)[family]
    ids = {"bos_token_id": 1, "eos_token_id": words.eos_token_id, "pad_token_id": 0}
    text, model = sizes | ids | {"vocab_size": len(words)}, getattr(transformers, name)
    config = model.config_class(**text if rest is None else {"text_config": text, **rest})
    torch.manual_seed(0)
    model(config).to(torch.bfloat16).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


@functools.cache
def model_folder(root, family, template=tiny.CHATML):
    """Returns the family's model under `root`, which is the `models` fixture. It is made once."""
    name = f"family-{family}-{digest_bytes(repr(template).encode())[:6]}"
    return save(root / name, family, tiny.tokenizer(template))
