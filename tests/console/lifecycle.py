"""A scripted workspace whose generations each know more, and readers of what its pages say."""

import html
import json
import re

from pawl.cli.main import main
from pawl.core.episodes import Step
from pawl.report.report import write_report
from tests.scripted import parity_rows, write_csv


class Learner:
    """Each training knows more of the odd numbers. Of those from 5000 on, it knows far fewer."""

    def __init__(self, script):
        self.known = {None: 0}
        """By adapter: the tenths that it knows."""
        self.steps = [5, 9, 10]
        train = script.train

        def trained(*arguments, **options):
            result = train(*arguments, **options)
            self.known.setdefault(result.adapter, self.steps[len(self.known) - 1])
            return result

        script.train, script.reply = trained, self.reply

    def reply(self, prompt):
        text = prompt.messages[-1].content
        number = int(text) if text.isdigit() else 0
        tenths = self.known[prompt.adapter] * (0.6 if number >= 5000 else 1)
        return Step(text="odd" if number % 2 and number // 2 % 10 < tenths else "even")


def rows():
    return parity_rows(260)


def seal_harder(workspace):
    """Adds a sealed batch of odd numbers alone, on which every pair scores less."""
    harder = [(n, "odd") for n in range(5001, 5161, 2)]
    workspace.add_tasks(write_csv(workspace.path.parent / "harder.csv", harder), source="file")


def generation(workspace, skip=""):
    return workspace.improve(skip=["discover", "search", *skip.split()])[0]


def command(workspace, capsys, *words):
    """Returns what a command prints, as data if it is JSON."""
    capsys.readouterr()
    try:
        main(["-C", str(workspace.path), *words])
    except SystemExit as ended:
        assert ended.code in (0, 1, 3)
    printed = capsys.readouterr().out
    return json.loads(printed) if "--json" in words else printed


def report_of(workspace, **options):
    write_report(workspace.path, out := workspace.path.parent / "report.html", **options)
    return out.read_text()


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def table(markup, first_heading):
    """Returns the rows of the table that has this first column, each by its headings."""
    found = re.search(rf"<thead><tr><th>{first_heading}</th>.*?</table>", markup, re.DOTALL)
    lines = re.findall(r"<tr.*?</tr>", found[0], re.DOTALL) if found else [""]
    head, *body = ([*map(plain, re.findall(r"<t[hd][ >].*?</t[hd]>", n, re.DOTALL))] for n in lines)
    return [dict(zip(head, cells, strict=True)) for cells in body]


def tile(markup, title):
    return plain(re.search(rf"<dt>{title}.*?</div>", markup, re.DOTALL)[0])
