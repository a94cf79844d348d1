"""Turns conversations into token ids and back, through the model's own chat template."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray
from transformers import AutoTokenizer, GenerationConfig

from pawl.core.call_arguments import GEMMA_QUOTE
from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.executors import Capabilities, Prompt
from pawl.core.harness import THINKING_TOKENS
from pawl.core.messages import Message, Tool, assistant, user
from pawl.core.record import Json
from pawl.engine import history
from pawl.engine.dialects import FINAL_CHANNEL, OFF, TemplateProbe, TemplateRules

# What a template gets for today, so that a pair is served the prompt that it was gated on. It is
# the date that Llama's templates fall back on.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")
# Raised whenever Pawl changes what it adds to a template, so that no cached reply is reused.
_FORMATS_VERSION = 1
# gpt-oss is told an effort: the first here whose tokens cover the limit.
_EFFORTS = {"low": 1024, "medium": 4096}

# For a model that was never tuned to chat.
_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '' }}{{ '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\n' }}{% endif %}"
)
# A Unicode noncharacter. Put inside text that looks like a control token, it marks where to cut.
_CUT = "\ufdd0"


class ChatTokenizer:
    """A model's tokenizer and chat template. No text given to it can become a control token."""

    def __init__(self, folder: Path, vocabulary: int) -> None:
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._encoder = self.tokenizer.backend_tokenizer
        except Exception as error:  # Each tokenizer fails in its own way.
            raise InputError(
                f"the model's tokenizer cannot be loaded: {error}",
                file=folder,
                mend="Save the tokenizer beside the model, with a tokenizer.json.",
            ) from error
        self._encoder.no_truncation()
        self._encoder.no_padding()
        self.tokenizer.chat_template = _with_fixed_date(
            self.tokenizer.chat_template or _PLAIN_TEMPLATE
        )
        self.vocabulary = vocabulary
        self.controls = {
            token.content: number
            for number, token in self.tokenizer.added_tokens_decoder.items()
            if len(token.content) > 1 and (token.special or re.fullmatch("<.*>", token.content))
        }
        self._names = {number: text for text, number in self.controls.items()}
        self._control = _any_of(list(self.controls))
        self.end_of_turn = self._find_end_of_turn()
        probe = TemplateProbe(self._apply, str(self.tokenizer.chat_template), self.controls)
        calls = probe.calls(self._names[self.end_of_turn])
        self.thinking = probe.thinking()
        self._rules = probe.rules(calls) if calls else TemplateRules()
        fixed = ""
        if calls:
            fixed = "\0".join((calls.open, calls.middle, calls.close, calls.between, calls.end))
            fixed += calls.before_words + (GEMMA_QUOTE if calls.arguments == "gemma" else "")
        self.dialect = Capabilities(
            lists_tools=probe.lists_tools,
            calls=calls,
            markers={text: number for text, number in self.controls.items() if text in fixed},
            thinking="none"
            if self.thinking is None
            else ("optional" if self.thinking.has_switch else "always"),
        )
        self._end_of_calls = self.controls.get(calls.end if calls else "", self.end_of_turn)
        ends = self.end_of_turn, self._end_of_calls, self.tokenizer.eos_token_id
        self.stops = {*ends, *_stops(folder)} - {None}

    def digests(self) -> tuple[str, str]:
        """Returns the digests of the tokenizer, and of the template with Pawl's use of it."""
        template, calls = self.tokenizer.chat_template, self.dialect.calls
        rewrites = self._rules != TemplateRules() or (calls and calls.arguments != "json")
        if rewrites or self.dialect.thinking == "always":
            template = [template, _FORMATS_VERSION]
        return digest(self._encoder.to_str()), digest(template)

    @cached_property
    def grammar_tokenizer(self) -> llguidance.LLTokenizer:
        size = max(self.vocabulary, len(self.tokenizer))
        return llguidance.hf.from_tokenizer(self.tokenizer, size, self.end_of_turn)

    @cached_property
    def all_but_stops(self) -> NDArray[np.int64]:
        count = min(self.vocabulary, len(self.tokenizer))
        return np.setdiff1d(np.arange(count), list(self.stops))

    def thinking_limit(self, asked: int | None) -> int:
        """Returns the most tokens that the model thinks for, given a harness's setting."""
        if asked and self.thinking is None:
            raise InputError(
                f"the harness sets thinking_tokens = {asked}, and this model's chat template has "
                "no thinking",
                mend="Remove thinking_tokens from harness/hcp.toml, or use a model that thinks.",
            )
        if asked is None:
            return THINKING_TOKENS if self.dialect.thinking == "always" else 0
        return asked

    def thinking_room(self, prompt: Prompt) -> int:
        """Returns the most tokens that may come before the answer in a reply to this prompt."""
        limit = self.thinking_limit(prompt.thinking_tokens)
        return limit and limit + len(self.template_ids(self.closing(prompt)))

    def closing(self, prompt: Prompt) -> str:
        """Returns all that stands between the thinking and the answer."""
        return (self.thinking.close if self.thinking else "") + self._channel(prompt.native_calls)

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        reply: bool,
        thinking_tokens: int | None = None,
        native_calls: bool = False,
    ) -> str:
        """Applies the template.

        With `reply`, the text ends where the model starts to write: inside its thinking if it is to
        think, and else at its answer.
        """
        form, limit = self.thinking, self.thinking_limit(thinking_tokens)
        messages = history.with_current_thinking(messages, bool(limit))
        (messages, tools), variables = self.fitted(messages, tools), self.variables(limit)
        try:
            text = self._apply(messages, tools, reply, variables)
        except TemplateError:
            # Some templates refuse a system turn, or two turns in a row from one side.
            text = self._apply(history.alternating(messages), tools, reply, variables)
        if not (reply and form):
            return text
        opening = "" if text.rstrip().endswith(form.open.rstrip()) else form.open
        if limit:
            return text + opening
        if form.has_channels:
            return text + self._channel(native_calls)
        return text if form.has_switch else text + opening + form.close

    def fitted(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[Sequence[Message], Sequence[Tool]]:
        """Returns the messages and the tools in a form that the template takes."""
        if self.dialect.calls and messages:
            messages = history.fitted(messages, self.dialect.calls, self._rules)
        if self._rules.descriptions:
            tools = [t.model_copy(update={"description": t.description or t.name}) for t in tools]
        return messages, tools

    def variables(self, limit: int) -> Json:
        """Returns the template's variables for a limit on thinking."""
        if self.thinking and self.thinking.has_channels:
            efforts = (effort for effort, most in _EFFORTS.items() if limit <= most)
            return {"reasoning_effort": next(efforts, "high")}
        return self.thinking.variables[bool(limit)] if self.thinking else OFF

    def after_template(self, limit: int, native_calls: bool) -> str:
        """Returns what `render` adds to the template's own opening of a reply."""
        asked = [user("question")]
        own = self._apply(asked, (), True, self.variables(limit))
        return self.render(asked, (), True, limit, native_calls).removeprefix(own)

    def encode(self, prompt: Prompt) -> list[int]:
        """Returns the token ids that the model reads for a prompt."""
        return self.prompt_ids(
            prompt.messages, prompt.tools, prompt.thinking_tokens, prompt.native_calls
        )

    def prompt_ids(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        thinking_tokens: int | None = None,
        native_calls: bool = False,
    ) -> list[int]:
        try:
            text = self.render(messages, tools, True, thinking_tokens, native_calls)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template refuses a request: {error}") from error
        return [token for piece in text.split(_CUT) for token in self.template_ids(piece)]

    def template_ids(self, text: str) -> list[int]:
        """Tokenises text in which control tokens are meant."""
        ids: list[int] = self._encoder.encode(text, add_special_tokens=False).ids
        return ids

    def reply_ids(self, text: str) -> list[int]:
        """Tokenises a reply as a grammar would, without the token that ends the turn."""
        markers, ids = self.dialect.markers, []
        for piece in _any_of(list(markers)).split(text):
            ids += [markers[piece]] if piece in markers else self.plain_ids(piece)
        return ids

    def plain_ids(self, text: str) -> list[int]:
        """Tokenises text that holds no control token, whatever it spells."""
        parts = self._escape_controls(text).split(_CUT)
        return [token for part in parts for token in self.grammar_tokenizer.tokenize_str(part)]

    def answer_ids(self, text: str, prompt: Prompt) -> list[int]:
        """Tokenises a whole answer to a prompt, with the token that ends it."""
        if (form := self.dialect.calls) and prompt.native_calls:
            if form.open in text:
                return [*self.reply_ids(text), self._end_of_calls]
            text = form.before_words + text.removeprefix(form.before_words)
        return [*self.reply_ids(text), self.end_of_turn]

    def text(self, ids: Sequence[int]) -> str:
        return b"".join(map(self.bytes_of, ids)).decode(errors="replace")

    def bytes_of(self, token: int) -> bytes:
        if token in self._names:
            return str(self._names[token]).encode()
        return self.grammar_tokenizer.decode_bytes([token])

    def _channel(self, native_calls: bool) -> str:
        """Returns what opens gpt-oss's answer, unless the model is to choose that or a call."""
        has_channels = self.thinking and self.thinking.has_channels
        return FINAL_CHANNEL if has_channels and not native_calls else ""

    def _apply(
        self, messages: Sequence[Message], tools: Sequence[Tool], reply: bool, variables: Json
    ) -> str:
        text: str = self.tokenizer.apply_chat_template(
            [self._escape_controls(message.for_template()) for message in messages],
            tools=[self._escape_controls(tool.to_openai()) for tool in tools] or None,
            add_generation_prompt=reply,
            tokenize=False,
            strftime_now=TEMPLATE_DATE.strftime,
            **variables,
        )
        return text

    def _escape_controls(self, value: Any) -> Any:
        """Marks text that spells a control token, so that it is tokenised as plain text."""
        if isinstance(value, str):
            return self._control.sub(lambda found: found[0][0] + _CUT + found[0][1:], value)
        if isinstance(value, dict):
            return {
                self._escape_controls(key): self._escape_controls(item)
                for key, item in value.items()
            }
        return [self._escape_controls(item) for item in value] if isinstance(value, list) else value

    def _find_end_of_turn(self) -> int:
        after = self._apply([user("question"), assistant("ANSWER")], (), False, OFF)
        after = after.split("ANSWER")[-1]
        if found := self._control.match(after.lstrip()):
            return int(self.controls[found[0]])
        if self.tokenizer.eos_token_id not in self._names:
            raise InputError("the model's tokenizer has no token that ends a reply")
        return int(self.tokenizer.eos_token_id)


def _any_of(texts: list[str]) -> re.Pattern[str]:
    options = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"({options or '(?!)'})")


def _stops(folder: Path) -> list[int]:
    if not (folder / "generation_config.json").is_file():
        return []
    stops = GenerationConfig.from_pretrained(folder).eos_token_id
    return stops if isinstance(stops, list) else [stops]


def _with_fixed_date(template: Any) -> Any:
    """Writes the date into a template, or into each of a model's named templates."""
    if isinstance(template, dict):
        return {name: _with_fixed_date(each) for name, each in template.items()}
    return _TODAY.sub(lambda found: repr(TEMPLATE_DATE.strftime(found[2])), template)
