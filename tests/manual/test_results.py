"""The page of results gives the figures that the benchmarks stored."""

import json
import re
from statistics import median

import pytest

from tests.manual.pages import ROOT, prose, spans

PAGE = "results.md"


def stored(name):
    return json.loads((ROOT / "benchmarks" / "results" / f"{name}.json").read_text())


def percents(*shares):
    return " | ".join(f"{share:.1%}" for share in shares)


def agents():
    for run in stored("textworld")["runs"].values():
        yield ", ".join(f"{each['score']:.3f}" for each in run["generations"][2:])
    seeds = stored("shop_learning")["runs"].values()
    for arm in ("demonstrations", "rising", "fixed"):
        yield percents(*(seed[arm]["score"] for seed in seeds))


def applications():
    test = stored("app-learning-0")["test"]
    yield f"from {test['g0']['score']:.1%} to {test['live']['score']:.1%}"
    overhead = stored("app-overhead")
    yield from (f"{overhead[name]['ratio']:.2f} " for name in ("triage", "shop_agent", "faq"))


def labels_and_prose():
    yield percents(stored("snips")["test"]["released"]["score"])
    yield percents(*(pair["score"] for pair in stored("e2e")["test"].values()))
    yield from (percents(run["before"], run["after"]) for run in stored("training")["runs"])


def judges():
    choices = stored("judge")["choices"]
    yield from (f" {choices[key]:.0%}" for key in ("agreement", "flattered", "instructed"))
    for run in stored("reflection")["runs"]:
        yield percents(run["val"]["live"].count("1") / len(run["val"]["live"]))


def gate():
    false = stored("gate_lifetime")["with_a_false_release"]
    for rule in ("pawl_rules", "fresh_test_each_time", "one_standard_error"):
        yield f"| {percents(false[rule] / false['lifetimes'])} |"
    cases = stored("pull_request_margin")["cases"]
    for case in (cases["No noise"], cases["On 20%"], cases["In 50%"]):
        yield (
            f"{100 * case['median_margin']:.1f} | {case['harmless_passed']}% | "
            f"{100 * case['median_loss']:.1f} points: {case['loss_stopped']}%"
        )


def recogniser():
    result = stored("recogniser")
    for kind in ("name", "address"):
        counts = [result[case]["recall"][kind] for case in ("as written", "in lower case")]
        yield percents(*(1 - each["missed"] / each["values"] for each in counts))


def mixtures():
    for each in stored("mixture")["specialists"].values():
        held_out = each["held_out"]
        yield f"{held_out['n']} | {percents(held_out['before'], held_out['after'])}"
    for arm in stored("skills_in_sequence")["arms"].values():
        yield f"{percents(*arm['scores'].values())} | {sum(arm['tokens']):,}"


def personal():
    result = stored("personal")
    yield from (percents(result[arm]["recall"]) for arm in ("personal", "retrieval", "other_users"))


def rebase():
    for result in map(stored, ("rebase", "rebase-workspace")):
        found, verdict = result["comparison"], result["verdict"]
        yield f"{found['n']:,} | {percents(found['before'], found['after'])} | `{verdict}`"


def speed():
    work = stored("engine")["work"]
    for name, peer in [
        ("training", "TRL"),
        ("shared-prefix", "TRL"),
        ("attempts", "continuous batching"),
        ("attempts", "llama-server"),
        ("unrelated", "transformers + PEFT"),
        ("one-stream", "llama-server"),
    ]:
        [ratio] = [median(side["ratios"]) for side in work[name] if side["side"] == peer]
        yield f"| {ratio:.{1 if ratio > 1 else 2}f} |"


def gpu():
    for row in stored("gpu")["rows"]:
        if row["side"] in ("TRL", "transformers, merged"):
            yield f"| {row['ratio']:.{1 if row['ratio'] > 1 else 2}f} |"


def learning():
    for arm in stored("drift")["arms"].values():
        yield percents(arm["scores"]["old"], arm["scores"]["new"])


@pytest.mark.parametrize(
    ("heading", "figures"),
    [
        ("Agents and environments", agents),
        ("Applications", applications),
        ("Labels and prose", labels_and_prose),
        ("Judges and reflection", judges),
        ("The gate's error rates", gate),
        ("Guards and PII recognition", recogniser),
        ("Mixtures", mixtures),
        ("Personal adapters", personal),
        ("Rebase", rebase),
        ("Engine and serving speed", speed),
        ("On a GPU", gpu),
        ("Learning while serving", learning),
    ],
)
def test_a_section_has_the_stored_figures(heading, figures):
    [section] = [each for each in prose(PAGE).split("\n## ") if each.startswith(heading)]
    text = " ".join(section.replace("**", "").split())
    expected = list(figures())
    assert expected and [figure for figure in expected if figure not in text] == []


def test_every_command_is_a_benchmark_with_those_flags():
    commands = [span.split() for span in spans(PAGE) if re.match(r"benchmarks\.\w", span)]
    assert commands
    for module, *words in commands:
        path = ROOT / module.replace(".", "/")
        source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
        assert [word for word in words if word[:2] == "--" and f'"{word}"' not in source] == []
