"""Says a chat template, with a specialist's prompt and tools in it, in Ollama's Go templates.

Only Ollama 0.24 has been run. From 0.30 its source may prefer a GGUF file's own chat template to
the Modelfile's, which is why the exported file has none.
"""

from collections.abc import Callable, Sequence

from pawl.core.errors import InputError
from pawl.core.messages import Message, assistant, user

Render = Callable[[Sequence[Message]], str]
"""Applies the model's own template to a conversation, and opens the reply."""

# Private characters, which stand for a turn's text and for a caller's system message.
_TURN, _SYSTEM = "\ue000\ue001", "\ue000\ue002"
# Go's templates have no `raise`. A call of one that does not exist fails, and shows its name.
_NO_TOOL_TURNS = (
    '{{ template "This model takes no role tool. Send the result in a message of the user." . }}'
)


def go_template(render: Render, system: str, thinking: tuple[str, str] | None) -> str:
    """Returns a template that writes what `render` does, for conversations in words.

    A caller's system message is appended to `system`, as Pawl appends it. `thinking` is the pair of
    tags that the model's thinking stands in, if it thinks.
    """
    appended = f"{system}\n\n{_SYSTEM}" if system else _SYSTEM
    lines = ["{{- if .System }}", *_turns(render, appended)]
    lines += ["{{- else }}", *_turns(render, system), "{{- end }}"]
    if thinking:
        # This prints nothing. From it Ollama learns the tags, and keeps thinking from the answer.
        shown = "{}{{{{ .Thinking }}}}{}".format(*thinking)
        lines.append(
            f"{{{{- range .Messages }}}}{{{{ if false }}}}{shown}{{{{ end }}}}{{{{ end }}}}"
        )
    return "\n".join(lines)


def _turns(render: Render, system: str) -> list[str]:
    """Repeats what the model's template writes around each turn.

    That can differ for the first and the last of the user's: Llama 3 lists its tools in the first,
    Mistral puts the system prompt before the last, and Qwen3 switches thinking off after it.
    """
    opening = [Message(role="system", content=system)] if system else []
    exchange = [user(_TURN), assistant(_TURN)]
    alone = render([*opening, user(_TURN)]).split(_TURN)
    among = render([*opening, *exchange, *exchange, user(_TURN)]).split(_TURN)
    if (len(alone), len(among)) != (2, 6):
        raise InputError("this chat template cannot be said in Ollama's", mend="Use --to gguf.")
    before_only, _ = alone
    before_first, after, before, _, before_last, after_last = among
    return [
        "{{- $first := true }}",
        "{{- range $n, $_ := .Messages }}",
        "{{- $last := eq (len (slice $.Messages $n)) 1 }}",
        '{{- if eq .Role "user" }}',
        f"{{{{- if $first }}}}{_by_place(before_only, before_first)}",
        f"{{{{- else }}}}{_by_place(before_last, before)}{{{{ end }}}}",
        f"{{{{- $first = false }}}}{{{{ .Content }}}}{_by_place(after_last, after)}",
        '{{- else if eq .Role "assistant" }}{{ .Content }}',
        f'{{{{- else if eq .Role "tool" }}}}{_NO_TOOL_TURNS}{{{{ end }}}}',
        "{{- end }}",
    ]


def _by_place(in_last: str, in_others: str) -> str:
    if in_last == in_others:
        return _printed(in_last)
    return f"{{{{ if $last }}}}{_printed(in_last)}{{{{ else }}}}{_printed(in_others)}{{{{ end }}}}"


def _printed(text: str) -> str:
    """Quotes a text as Go strings. Three quotation marks would end a Modelfile's template."""

    def escaped(letter: str) -> str:
        if letter == '"':
            return "\\x22"
        if letter in "\\\n\t":
            return repr(letter)[1:-1]
        return letter if letter.isprintable() else f"\\U{ord(letter):08x}"

    pieces = ("".join(map(escaped, piece)) for piece in text.split(_SYSTEM))
    return "{{ $.System }}".join(f'{{{{ "{piece}" }}}}' for piece in pieces)
