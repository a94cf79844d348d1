"""A tiny tokenizer and chat template for each family of open models.

Each template is written to the rules of its family's published one, which `rules` states: the same
control tokens, turns, calls and thinking, and the same refusals. The instructions are left out.
"""

import functools
import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    rules: str
    template: str
    special: tuple[str, ...]
    stops: tuple[str, ...]
    """The tokens that end generation. The first is the tokenizer's own."""
    added: tuple[str, ...] = ()
    """Whole tokens that the tokenizer does not mark as special."""
    bos: str | None = None


def _template(text):
    """Drops the layout of a template's source. Its own line breaks are written as `¶`."""
    return "".join(line.strip() for line in text.splitlines()).replace("¶", "{{ '\\n' }}")


_LAST_USER = """
{% set ns = namespace(user=-1) %}
{% for m in messages %}{% if m.role == 'user' %}{% set ns.user = loop.index0 %}{% endif %}
{% endfor %}
"""
_TAGGED_JSON = """
<tool_call>¶{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
¶</tool_call>
"""
_TAGGED_XML = """
<tool_call>¶<function={{ c.function.name }}>¶
{% for key, value in c.function.arguments | items %}
  <parameter={{ key }}>¶
  {{ value | tojson if value is iterable and value is not string else value }}¶</parameter>¶
{% endfor %}
</function>¶</tool_call>
"""
_SWITCH = "{% if enable_thinking is false %}<think>¶¶</think>¶¶{% else %}ON{% endif %}"


def _qwen(rules, call, shows_thinking, reply):
    template = """
    {% if tools %}<|im_start|>system¶<tools>{{ tools | tojson }}</tools><|im_end|>¶{% endif %}
    {% for m in messages %}
      {% if m.role == 'tool' %}
        {% if loop.previtem.role != 'tool' %}<|im_start|>user{% endif %}
        ¶<tool_response>¶{{ m.content }}¶</tool_response>
        {% if loop.last or loop.nextitem.role != 'tool' %}<|im_end|>¶{% endif %}
      {% else %}
        <|im_start|>{{ m.role }}¶
        {% if m.role == 'assistant' and loop.index0 > ns.user and (SHOWS) %}
          <think>¶{{ m.reasoning_content }}¶</think>¶¶
        {% endif %}
        {{ m.content }}
        {% for c in m.tool_calls or [] %}{% if m.content or not loop.first %}¶{% endif %}
          CALL
        {% endfor %}
        <|im_end|>¶
      {% endif %}
    {% endfor %}
    {% if add_generation_prompt %}<|im_start|>assistant¶REPLY{% endif %}
    """
    template = template.replace("SHOWS", shows_thinking).replace("CALL", call)
    return Family(
        rules,
        _template(_LAST_USER + template.replace("REPLY", reply)),
        special=("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
        stops=("<|im_end|>", "<|endoftext|>"),
        added=(*_CALL_TAGS, "<think>", "</think>"),
    )


_CALL_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")


def _llama(rules, date):
    template = """
    {{ bos_token }}<|start_header_id|>system<|end_header_id|>¶¶Today Date: {{ DATE }}¶¶
    {% if tools %}{{ tools | tojson }}¶¶{% endif %}
    {% if messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}<|eot_id|>
    {% for m in messages if m.role != 'system' %}
      <|start_header_id|>{{ 'ipython' if m.role == 'tool' else m.role }}<|end_header_id|>¶¶
      {% if 'tool_calls' in m %}
        {% if m.tool_calls | length != 1 %}{{ raise_exception('one call in a turn') }}{% endif %}
        {% set f = m.tool_calls[0].function %}
        {"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}
      {% else %}
        {{ m.content | tojson if m.role == 'tool' else m.content | trim }}
      {% endif %}
      <|eot_id|>
    {% endfor %}
    {% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>¶¶{% endif %}
    """
    stops = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>")
    marks = ("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>")
    template = _template(template.replace("DATE", date))
    return Family(rules, template, (*marks, *stops), stops, bos="<|begin_of_text|>")


_GEMMA3 = """
{{ bos_token }}{% set has_system = messages[0].role == 'system' %}
{% for m in (messages[1:] if has_system else messages) %}
  {% if (m.role == 'user') != (loop.index0 is even) %}
    {{ raise_exception('user and assistant must alternate') }}
  {% endif %}
  <start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}¶
  {% if loop.first and has_system %}{{ messages[0].content }}¶¶{% endif %}
  {{ m.content | trim }}<end_of_turn>¶
{% endfor %}
{% if add_generation_prompt %}<start_of_turn>model¶{% endif %}
"""
_GEMMA4 = """
{% macro spell(v) %}
  {% if v is string %}<|"|>{{ v }}<|"|>
  {% elif v is mapping %}
    {{ '{' }}{% for key, item in v | dictsort %}
      {{ key }}:{{ spell(item) }}{{ '' if loop.last else ',' }}
    {% endfor %}{{ '}' }}
  {% elif v is iterable %}
    [{% for item in v %}{{ spell(item) }}{{ '' if loop.last else ',' }}{% endfor %}]
  {% else %}{{ v | tojson }}{% endif %}
{% endmacro %}
{{ bos_token }}
{% if enable_thinking or tools or messages[0].role == 'system' %}
  <|turn>system¶{% if enable_thinking %}<|think|>¶{% endif %}
  {% if messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}
  {% for t in tools or [] %}
    <|tool>declaration:{{ t.function.name }}{{ spell(t.function.parameters or {}) }}<tool|>
  {% endfor %}
  <turn|>¶
{% endif %}
{% set turn = namespace(open=false, calls=[]) %}
{% for m in messages if m.role != 'system' %}
  {% if m.role == 'tool' %}
    {% set named = turn.calls | selectattr('id', 'eq', m.tool_call_id) | list %}
    <|tool_response>response:{{ named[0].function.name if named else 'unknown' }}
    {{ spell({'value': m.content}) }}<tool_response|>
  {% else %}
    {% if m.role == 'user' or not turn.open %}
      <|turn>{{ 'model' if m.role == 'assistant' else m.role }}¶
    {% endif %}
    {% set turn.open = 'tool_calls' in m %}{% set turn.calls = m.tool_calls %}
    {% if m.tool_calls %}
      {% if m.reasoning_content and m in messages[ns.user:] %}
        <|channel>thought¶{{ m.reasoning_content }}¶<channel|>
      {% endif %}
      {% for c in m.tool_calls %}
        <|tool_call>call:{{ c.function.name }}{{ spell(c.function.arguments) }}<tool_call|>
      {% endfor %}
      {% if loop.last or loop.nextitem.role != 'tool' %}<|tool_response>{% endif %}
    {% else %}
      {{ m.content | trim }}<turn|>¶
    {% endif %}
  {% endif %}
{% endfor %}
{% if add_generation_prompt and not turn.open %}
  <|turn>model¶{% if not enable_thinking %}<|channel>thought¶<channel|>{% endif %}
{% elif add_generation_prompt and enable_thinking %}
  <|channel>thought¶
{% endif %}
"""


def _mistral(rules, opening, system, calls, result):
    template = """
    {% macro id(text) %}
      {% if text | length != 9 %}{{ raise_exception('an id has nine characters') }}{% endif %}
      {{ text }}
    {% endmacro %}
    {% set system = messages[0].content if messages[0].role == 'system' else '' %}
    {% for m in messages if m.role in ('user', 'assistant') and not m.tool_calls %}
      {% if (m.role == 'user') != (loop.index0 is even) %}
        {{ raise_exception('but for calls and results, user and assistant must alternate') }}
      {% endif %}
    {% endfor %}
    {{ bos_token }}@OPENING
    {% for m in messages %}
      {% if m.role == 'user' %}
        {% if tools and loop.index0 == ns.user %}
          [AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]
        {% endif %}
        [INST]@SYSTEM{{ m.content }}[/INST]
      {% elif m.role == 'tool' %}
        [TOOL_RESULTS]@RESULT[/TOOL_RESULTS]
      {% elif m.role == 'assistant' %}
        {% if not m.content and not m.tool_calls %}{{ raise_exception('empty turn') }}{% endif %}
        @CALLS{{ eos_token }}
      {% endif %}
    {% endfor %}
    """
    parts = {"@OPENING": opening, "@SYSTEM": system, "@CALLS": calls, "@RESULT": result}
    for name, part in parts.items():
        template = template.replace(name, part)
    pairs = ("INST", "AVAILABLE_TOOLS", "TOOL_RESULTS", "SYSTEM_PROMPT", "THINK")
    special = ["<s>", "</s>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[TOOL_CONTENT]"]
    special += [f"[{slash}{name}]" for name in pairs for slash in ("", "/")]
    return Family(rules, _template(_LAST_USER + template), tuple(special), ("</s>",), bos="<s>")


_GRANITE4 = """
{% if tools %}
  <|start_of_role|>system<|end_of_role|><tools>{{ tools | tojson }}</tools><|end_of_text|>¶
{% endif %}
{% for m in messages %}
  {% if m.role == 'tool' %}
    {% if loop.previtem.role != 'tool' %}<|start_of_role|>user<|end_of_role|>{% endif %}
    ¶<tool_response>¶{{ m.content }}¶</tool_response>
    {% if loop.last or loop.nextitem.role != 'tool' %}<|end_of_text|>¶{% endif %}
  {% else %}
    <|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}
    {% for c in m.tool_calls or [] %}{% if m.content or not loop.first %}¶{% endif %}
      CALL
    {% endfor %}
    <|end_of_text|>¶
  {% endif %}
{% endfor %}
{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}
"""
_GPT_OSS = """
<|start|>system<|message|>Current date: {{ strftime_now("%Y-%m-%d") }}¶¶
Reasoning: {{ reasoning_effort | default('medium') }}<|end|>
{% if tools %}
  <|start|>developer<|message|>
  {% for t in tools %}{{ '// ' + t.function.description }}¶{{ t.function.name }}¶{% endfor %}
  <|end|>
{% endif %}
{% set last = namespace(name=none) %}
{% for m in messages %}
  {% if m.tool_calls %}
    {% if m.content and m.thinking %}{{ raise_exception('content or thinking') }}{% endif %}
    {% if (m.content or m.thinking) and loop.index0 > ns.user %}
      <|start|>assistant<|channel|>analysis<|message|>{{ m.content or m.thinking }}<|end|>
    {% endif %}
    {% set f = m.tool_calls[0].function %}{% set last.name = f.name %}
    <|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json<|message|>
    {{ f.arguments | tojson }}<|call|>
  {% elif m.role == 'tool' %}
    {% if not last.name %}{{ raise_exception('a result with no call') }}{% endif %}
    <|start|>functions.{{ last.name }} to=assistant<|channel|>commentary<|message|>
    {{ m.content | tojson }}<|end|>
  {% elif m.role == 'assistant' %}
    <|start|>assistant<|channel|>final<|message|>{{ m.content }}
    {{ '<|return|>' if loop.last and not add_generation_prompt else '<|end|>' }}
  {% else %}
    <|start|>{{ 'developer' if m.role == 'system' else m.role }}<|message|>{{ m.content }}<|end|>
  {% endif %}
{% endfor %}
{% if add_generation_prompt %}<|start|>assistant{% endif %}
"""

FAMILIES = {
    "qwen3": _qwen(
        "Calls are JSON in <tool_call>. The model opens its own thinking, and enable_thinking=false"
        " writes an empty block. Thinking is shown only for replies since the user last spoke.",
        _TAGGED_JSON,
        "loop.last or m.reasoning_content",
        _SWITCH.replace("ON", ""),
    ),
    "qwen3-thinking": _qwen(
        "As Qwen3, but the template always opens the thinking, and has no switch.",
        _TAGGED_JSON,
        "loop.last or m.reasoning_content",
        "<think>¶",
    ),
    "qwen3.5": _qwen(
        "A call is <function=NAME> with a <parameter=KEY> for each argument. Strings are bare, "
        "lists and objects are JSON, and the rest is as Python prints it. With thinking on, the "
        "template opens it.",
        _TAGGED_XML,
        "true",
        _SWITCH.replace("ON", "<think>¶"),
    ),
    "llama3.1": _llama(
        "A call is bare JSON with `parameters`. A turn with two calls is refused.", "'26 Jul 2024'"
    ),
    "llama3.2": _llama("As Llama 3.1, with today's date.", 'strftime_now("%d %b %Y")'),
    "gemma3": Family(
        "It has no tools and no system turn, and user and assistant must alternate.",
        _template(_GEMMA3),
        special=("<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"),
        stops=("<eos>", "<end_of_turn>"),
        bos="<bos>",
    ),
    "gemma4": Family(
        'A call is call:NAME{key:value}, with sorted bare keys and strings between <|"|>. The model'
        " ends its calls with <|tool_response>. Results are named by their call's id, and stay "
        "inside the model's turn, which only words close. <|think|> switches thinking on.",
        _template(_LAST_USER + _GEMMA4),
        special=(
            *("<bos>", "<eos>", "<|think|>", '<|"|>'),
            *(f"<|{name}>" for name in ("turn", "channel", "tool", "tool_call", "tool_response")),
            *(f"<{name}|>" for name in ("turn", "channel", "tool", "tool_call", "tool_response")),
        ),
        stops=("<eos>", "<turn|>", "<|tool_response>"),
        bos="<bos>",
    ),
    "mistral-nemo": _mistral(
        "Calls are one JSON list. An id has nine characters. Calls do not count as the assistant's "
        "turn. The system prompt is shown only if the last message is the user's.",
        "",
        "{% if loop.last and system %}{{ system }}¶¶{% endif %}",
        """{% if m.tool_calls %}[TOOL_CALLS][{% for c in m.tool_calls %}
        {{ (c.function | tojson)[:-1] }}, "id": "{{ id(c.id) }}"}{{ ']' if loop.last else ', ' }}
        {% endfor %}{% else %}{{ m.content }}{% endif %}""",
        '{"content": {{ m.content }}, "call_id": "{{ id(m.tool_call_id) }}"}',
    ),
    "mistral-small": _mistral(
        "As of Small 3.2: each call is [TOOL_CALLS]NAME[CALL_ID]ID[ARGS]JSON, and the default "
        "system prompt holds today's date.",
        "[SYSTEM_PROMPT]{{ system or 'It is ' + strftime_now('%Y-%m-%d') }}[/SYSTEM_PROMPT]",
        "",
        """{% for c in m.tool_calls or [] %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ id(c.id) }}
        [ARGS]{{ c.function.arguments | tojson }}{% else %}{{ m.content }}{% endfor %}""",
        "{{ id(m.tool_call_id) }}[TOOL_CONTENT]{{ m.content }}",
    ),
    "mistral-medium": _mistral(
        "As of Medium 3.5: calls have no id, and reasoning_effort, which is none or high, switches "
        "thinking in [THINK].",
        """{% set effort = reasoning_effort | default('none') %}
        {% if effort not in ('none', 'high') %}{{ raise_exception('none or high') }}{% endif %}
        [SYSTEM_PROMPT]{{ system }}[/SYSTEM_PROMPT]{"reasoning_effort": "{{ effort }}"}""",
        "",
        """{% if m.reasoning_content %}[THINK]{{ m.reasoning_content }}[/THINK]{% endif %}
        {{ m.content }}{% for c in m.tool_calls or [] %}[TOOL_CALLS]{{ c.function.name }}
        [ARGS]{{ c.function.arguments | tojson }}{% endfor %}""",
        "{{ m.content }}",
    ),
    "granite4": Family(
        "Calls are JSON in <tool_call>, and the model may write the arguments as a JSON string. "
        "The tokenizer has <think>, which the template never uses.",
        _template(_GRANITE4.replace("CALL", _TAGGED_JSON)),
        special=("<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"),
        stops=("<|end_of_text|>",),
        added=(*_CALL_TAGS, "<think>", "</think>"),
    ),
    "gpt-oss": Family(
        "Thinking is the channel `analysis`, the answer `final`, and a call `commentary`, ended by "
        "<|call|>. Only a turn's first call is shown, and not with both words and thinking. A tool "
        "needs a description. The system turn holds today's date.",
        _template(_LAST_USER + _GPT_OSS),
        special=(
            *("<|return|>", "<|call|>", "<|endoftext|>", "<|start|>", "<|end|>"),
            *("<|channel|>", "<|message|>", "<|constrain|>"),
        ),
        stops=("<|return|>", "<|call|>", "<|endoftext|>"),
    ),
}

_WORDS = (
    "system user assistant model apple pear plum cherry dog cat horse sheep red green blue yellow "
    "fruit animal colour the a is of my please tell me about what name arguments parameters city "
    "weather light thought analysis commentary final functions function parameter call json"
)


@functools.cache
def tokenizer(name):
    """The family's tokenizer, with its template. Every family has under 512 tokens."""
    from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    family, bpe = FAMILIES[name], Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=480,
        special_tokens=["<pad>", *family.special],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([_WORDS, *_WORDS.split()], trainer)
    bpe.add_tokens([AddedToken(text, normalized=False) for text in family.added])
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        bos_token=family.bos,
        eos_token=family.stops[0],
        pad_token="<pad>",
        chat_template=family.template,
    )


def config_ids(name):
    """What a model's config must say to fit the family's tokenizer."""
    words = tokenizer(name)
    return {
        "vocab_size": len(words),
        "bos_token_id": words.bos_token_id,
        "eos_token_id": words.eos_token_id,
        "pad_token_id": words.pad_token_id,
    }


def save_tokenizer(name, folder):
    """Writes the tokenizer, the template and the stop tokens. Save the model first."""
    words = tokenizer(name)
    words.save_pretrained(folder)
    stops = words.convert_tokens_to_ids(list(FAMILIES[name].stops))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    return folder
