"""Takes URLs and secrets out of an HCP document, and leaves `${NAME}` in the place of each.

A pair holds no URL and no secret. As Pawl reads a file, it replaces each by an environment variable
that is named after its place: `mcp.servers.crm.url` becomes `PAWL_MCP_CRM_URL`, and `model.api_key`
becomes `PAWL_MODEL_API_KEY`. The values go to `.pawl/private.json`, and are used once you run `pawl
trust`. On another machine, set the variables, which also win over stored values.

A secret is recognised by a key or flag that ends in a word such as `token`, `password` or `key`, or
by the shape of a well-known service's tokens. Prompts, examples and skills are not searched. For
anything else, write `${NAME}` yourself. A token in a tool's source or under `[provider_options]` is
refused.
"""

import re
from collections import Counter
from typing import Any

from pawl.core.record import Json
from pawl.harness.hcp.text import levels

PREFIX = "PAWL_"
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
TOKEN = re.compile(
    r"(?<![\w-])(?:sk-(?=[\w-]{0,200}\d)[\w-]{20,}|[sr]k_live_\w{16,}|gh[pousr]_\w{30,}"
    r"|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abpr]-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|AKIA[0-9A-Z]{16}|AIza[\w-]{35}|eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]{10,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
)
"""The shapes in which well-known services give out secrets."""

_SECRET = "token|secret|password|passwd|pass|key|apikey|credentials?|authorization|cookie|pat|dsn"
_PRIVATE_KEY = re.compile(rf"(?:^|[^a-z])(?:{_SECRET}|url)$")
_FLAG = re.compile(rf"-[\w-]*?(?<![a-z])(?:{_SECRET})", re.IGNORECASE)
_REST = r"""[^\s'"`;|()<>]++"""
_URL = re.compile(rf"(?<![\w+.-])[A-Za-z][\w+.-]{{0,30}}://{_REST}")
_URL_WITH_LOGIN = re.compile(rf"(?<![\w+.-])[A-Za-z][\w+.-]{{0,30}}://[^\s/@:]*+:[^\s/@]++@{_REST}")
_LABELLED = re.compile(
    rf"""(?:(?<![a-z])(?:{_SECRET})=|-(?:token|secret|password|key) +|bearer +)['"]?"""
    rf"""(?P<value>(?<=')[^'$]++(?=')|(?<=")[^"$]++(?=")|(?![$-]){_REST})""",
    re.IGNORECASE,
)
_ACTED_ON = ("model", "mcp", "hooks", "env")
_CONTENT = ("pawl", "resources", "tools", "provider_options")


def extract_secrets(root: Json) -> dict[str, str]:
    """Replaces the URLs and secrets in `root` by variables, and returns them by variable.

    A variable is named after its place alone, so files that differ only in these values become the
    same. A table that Pawl does not act on keeps its plain links.
    """
    tables = {name: value for name, value in root.items() if name not in _CONTENT}
    texts = (item for level in levels(tables) for item in level if isinstance(item, str))
    taken = {name for text in texts for name in (text, *VARIABLE.findall(text))}
    values: dict[str, str] = {}
    repeats: Counter[str] = Counter()

    def variable(value: str, path: tuple[str, ...]) -> str:
        words = "_".join(part for part in path if part not in ("servers", "mcpServers"))
        name = stem = PREFIX + re.sub(r"[^A-Z0-9]+", "_", _snake(words).upper()).strip("_")
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        taken.add(name)
        values[name] = value
        return f"${{{name}}}"

    def text(value: str, path: tuple[str, ...], labelled: bool) -> str:
        url = _URL if path[0] in _ACTED_ON else _URL_WITH_LOGIN
        if labelled and value and (not VARIABLE.search(value) or url.search(value)):
            return variable(value, path)
        if (url.match(value) and value.split() == [value]) or "PRIVATE KEY-----" in value:
            return variable(value, path)
        for pattern in (url, TOKEN):
            value = pattern.sub(lambda found: variable(found[0], path), value)
        return _LABELLED.sub(
            lambda found: found[0].removesuffix(found["value"]) + variable(found["value"], path),
            value,
        )

    def walk(value: Any, path: tuple[str, ...], labelled: bool) -> Any:
        if isinstance(value, dict):
            return {key: walk(item, (*path, key), _is_private(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            flags = [False, *(isinstance(item, str) and _FLAG.fullmatch(item) for item in value)]
            return [walk(item, (*path, str(n + 1)), bool(flags[n])) for n, item in enumerate(value)]
        return text(value, path, labelled) if isinstance(value, str) else value

    root.update(walk(tables, (), False))
    return values


def _snake(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()


def _is_private(key: str) -> bool:
    return bool(_PRIVATE_KEY.search(_snake(key)))
