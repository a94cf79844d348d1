"""The texts of a harness that a person writes, and that the search may rewrite, by name."""

import re
from collections import Counter

from pawl.core.harness import Specialist
from pawl.core.templates import find_name, names_in

SYSTEM_PROMPT = "system prompt"

# An application fills its prompts itself: by Jinja or Mustache, `str.format`, `$name` or `%`.
_PLACEHOLDER = re.compile(
    r"\{\{\s*[\w.#/^][^{}\n]*\}\}|\{%.*?%\}|\$?\{[\w.\[\]]*(?:![rsa])?(?::[^{}\s]*)?\}"
    r"|\$[A-Za-z_]\w*|%\(\w+\)[sd]|%[sd]\b"
)


def prompt_texts(specialist: Specialist) -> dict[str, str]:
    """Returns an application's named prompts, a template's messages, or the system prompt."""
    if specialist.prompts:
        return dict(specialist.prompts)
    if specialist.template:
        numbered = enumerate(specialist.template, 1)
        return {f"{each.role} message {n}": each.content for n, each in numbered}
    return {SYSTEM_PROMPT: specialist.prompt}


def with_prompt_text(specialist: Specialist, name: str, text: str) -> Specialist:
    """Returns the specialist with one of its `prompt_texts` replaced."""
    if specialist.prompts:
        return specialist.model_copy(update={"prompts": specialist.prompts | {name: text}})
    if specialist.template:
        named = zip(prompt_texts(specialist), specialist.template, strict=True)
        messages = (m.model_copy(update={"content": text}) if n == name else m for n, m in named)
        return specialist.model_copy(update={"template": tuple(messages)})
    return specialist.model_copy(update={"prompt": text})


def variables_of(specialist: Specialist) -> list[str]:
    """Lists what a specialist's template needs beside the user's message."""
    named = {name: None for each in specialist.template for name in names_in(each.content)}
    return [name for name in named if not find_name(name, [specialist.template_input])]


def input_place(specialist: Specialist) -> int:
    """Returns the index of the template's message that stands for the user's, or else its length.

    That is the last user message that names the input. Where only another role names it, it is a
    user message that ends the template.
    """
    template, name = specialist.template, specialist.template_input
    naming = [n for n, each in enumerate(template) if find_name(name, names_in(each.content))]
    last = len(template) - bool(naming and template[-1].role == "user")
    return max((n for n in naming if template[n].role == "user"), default=last)


def placeholders(text: str) -> Counter[str]:
    """Counts what is filled in before a prompt is sent. A rewritten prompt must have the same."""
    return Counter(_PLACEHOLDER.findall(text))
