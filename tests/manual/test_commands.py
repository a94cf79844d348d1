"""Every command line in the manual has the real commands and flags."""

import re

import pytest
import yaml

from docs.generate.commands import ROOT, commands
from pawl.cli.main import _in_order
from tests.manual.pages import PAGES, Block, blocks, spans

COMMANDS = dict(commands())
GROUPS = {name.split()[0] for name in COMMANDS}


def typed(page):
    found = blocks("sh", "console", page=page)
    for each in blocks("yaml", page=page):
        steps = (
            step for job in yaml.safe_load(each.text)["jobs"].values() for step in job["steps"]
        )
        found += [Block(page, "sh", step["run"]) for step in steps if "run" in step]
    return [words[1:] for each in found for words in each.commands() if words[0] == "pawl"]


def parse(words):
    """As the command line does, but that it runs nothing."""
    command, rest = ROOT, _in_order(words)
    rest = rest[2:] if rest[0] == "-C" else rest
    while hasattr(command, "commands"):
        command, rest = command.commands[rest[0]], rest[1:]
    command.make_context("pawl", rest)


def faults(span):
    """The prose names a command in part, and often with no `pawl` before it."""
    words = re.sub(r"-C \S+ ", "", span).split()
    whole = words[0] == "pawl"
    words, flags = words[whole:], re.findall(r"(?<![\w-])--[a-z][\w-]*", span)
    name = next((n for n in (" ".join(words[:2]), " ".join(words[:1])) if n in COMMANDS), None)
    if name:
        known = {flag for each in COMMANDS[name].params for flag in each.opts + each.secondary_opts}
        return [flag for flag in flags if flag not in {*known, "--help"}]
    is_named = whole and words and words[0].islower() and not words[0].startswith("-")
    return [span] if is_named and not (words[0] in GROUPS and len(words) == 1) else []


@pytest.mark.parametrize("page", PAGES)
def test_each_command_on_the_page_parses(page):
    for words in typed(page):
        parse(words)
    assert [(span, fault) for span in spans(page) for fault in faults(span)] == []


def test_a_wrong_command_or_flag_is_seen():
    assert faults("pawl -C app improve --budget 1m") == faults("pawl tasks") == []
    assert faults("tasks add FILE --seal") == ["--seal"]
    assert faults("pawl tasks list") == ["pawl tasks list"]
    with pytest.raises(Exception, match="No such option"):
        parse(["-C", "app", "gate", "g1", "--agianst", "g0"])
    assert ["-C", "app", "status", "--json"] in typed("reference/commands.md")
