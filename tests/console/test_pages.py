"""Over HTTP, with no browser."""

import csv
import io
import re
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from pawl.core.harness import Constraint, Skill, Skills
from pawl.project.sets import load_set
from pawl.report.episode_index import EpisodeFilter
from pawl.report.episodes import as_csv
from pawl.report.report import write_report
from tests.console.browsing import HOSTILE, crawl, links, words
from tests.scripted import parity_rows, sorting_rows
from tests.serving.stage import Stage, make_live, pair_with


def table(file, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("text", "label"), *rows])
    return file


def test_every_page_of_an_empty_workspace_says_what_to_do(parity, ui):
    pages = crawl(ui(parity))
    for path in ("/", "/verdicts", "/pairs", "/episodes"):
        assert "pawl improve" in words(pages[path])
    assert "the whole budget is left" in words(pages["/sealed"])


def test_no_page_shows_a_sealed_task(waiting, ui):
    client = ui(waiting)
    said = {word for page in crawl(client).values() for word in words(page).split()}
    sealed, dev = (load_set(waiting._store, name) for name in ("sealed", "dev"))
    assert said & {task.request.user_text() for task in dev}
    assert not said & {task.request.user_text() for task in sealed}
    for held in ("sealed", "dev"):
        assert client.get(f"/tasks/{held}/{sealed[0].id}").status_code == 400


def test_markup_in_a_task_a_label_a_prompt_or_a_skill_stays_text(start, script, ui, tmp_path):
    rows = [(f"{text} {HOSTILE}", f"<s onclick=x>{label}") for text, label in parity_rows(120)]
    script.answers = dict(rows)
    workspace = start(table(tmp_path / "rows.csv", rows), name="<img src=x>")
    workspace.improve(skip="discover,search")
    workspace.open_sealed(2, reason=HOSTILE)
    skills = Skills(library=(Skill(name="odd", description=HOSTILE, body=HOSTILE),))
    make_live(workspace, pair_with(workspace, prompt=HOSTILE, skills=skills))
    client = ui(workspace)
    pages = {path: page.text for path, page in crawl(client).items() if ".csv" not in path}
    for path in ("/episodes", "/pairs", "/nowhere"):
        asked = dict.fromkeys(("text", "what", "cause", "before", "done"), HOSTILE)
        pages[f"{path} asked"] = client.get(path, params=asked).text
    write_report(workspace.path, report := tmp_path / "report.html", examples=True)
    pages["report"] = report.read_text()
    for path, text in pages.items():
        for markup in ("<img src=x", "<script>", "<s onclick", "</textarea></pre>", "z49z"):
            assert markup not in text, (path, markup)
    for path in ("/", "/episodes", "/rollback", "/sealed", "/playground", "report"):
        assert "&lt;script&gt;" in pages[path] or "&lt;img" in pages[path]
    assert "skill odd: added" in pages["report"]


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1", "＝1"])
def test_a_cell_that_could_be_a_formula_stays_text(cell):
    written = "".join(as_csv([(cell, "a;=1", -1.0)]))
    assert written == f'\ufeff"\'{cell}","a;=1",-1.0\r\n'


def test_the_csv_of_episodes_is_whole_and_holds_no_formula(start, script, ui, tmp_path):
    rows = [(f"={text}{' é' * 200}", f"={label}") for text, label in parity_rows(60)]
    workspace = start(table(tmp_path / "rows.csv", rows))
    workspace.improve(skip="discover,search,train,gate")
    reply = ui(workspace).get("/episodes.csv?outcome=failed")
    read = list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))
    assert len(read) == sum(not each["passed"] for each in workspace.episodes()) > 0
    assert {(row["input"], row["reference"]) for row in read} <= {
        (f"'{t}", f"'{a}") for t, a in rows
    }
    assert all(row["answer"].startswith("'=") for row in read)


def test_a_silent_alteration_is_marked_in_the_text(start, script, ui, tmp_path):
    texts = [f"Order {n} goes to Oslo on the {n % 28} of May and is not insured" for n in range(70)]
    script.reply = lambda prompt: prompt.messages[-1].content.replace("Oslo", "Bergen")
    rows = table(tmp_path / "rows.csv", [(text, text) for text in texts])
    workspace = start(rows, checker="similarity", teach=0)
    assert workspace.show().specialists[0].constraint == Constraint().kind
    workspace.improve(skip="discover,search,train,gate")
    client = ui(workspace)
    client.views.index.refresh(None)
    [first, *_] = links(client.get("/episodes?outcome=altered"), "/episodes/")
    assert '<mark title="Altered name">Bergen<small>should be Oslo' in client.get(first).text


def test_filters_count_what_the_export_holds(waiting, ui):
    index, exported = ui(waiting).views.index, list(waiting.episodes())
    index.refresh(None)
    failed = sum(not each["passed"] for each in exported)
    assert index.listing(EpisodeFilter()).total == len(exported) > failed > 0
    assert index.listing(EpisodeFilter(outcome="failed", specialist="default")).total == failed
    causes = {cluster.cause for cluster in waiting.audit().found.clusters}
    diagnosed = sum(len(cluster.tasks) for cluster in waiting.audit().found.clusters)
    assert sum(index.listing(EpisodeFilter(cause=cause)).total for cause in causes) == diagnosed
    for nothing in (
        EpisodeFilter(specialist="other"),
        EpisodeFilter(text="%"),
        EpisodeFilter(generation="1 OR 1"),
    ):
        assert index.listing(nothing).total == 0


@pytest.mark.parametrize("harm", ["wiped", "damaged"])
def test_the_index_is_made_again(waiting, ui, harm):
    index, cache = ui(waiting).views.index, waiting.path / ".pawl" / "cache"
    index.refresh(None)
    total = index.listing(EpisodeFilter()).total
    shutil.rmtree(cache) if harm == "wiped" else (cache / "index.v2.db").write_bytes(b"x" * 5000)
    index.refresh(None)
    assert index.listing(EpisodeFilter()).total == total > 0


def test_erasure_reaches_every_copy_that_the_console_holds(start, script, ui):
    rows = [(f"order{text}x", label) for text, label in parity_rows(100)]
    script.answers = dict(rows)
    workspace = start(rows)
    workspace.improve()
    client = ui(workspace)
    crawl(client)
    doomed = [client.views.index.listing(EpisodeFilter()).rows[0].input]
    doomed.append(load_set(workspace._store, "dev")[0].request.user_text())
    for text in doomed:
        workspace.erase(text=text)
    pages = crawl(client)
    assert client.views.index.listing(EpisodeFilter()).total > 0
    kept = [file.read_bytes() for file in (workspace.path / ".pawl").rglob("*") if file.is_file()]
    for text in doomed:
        assert all(text not in page.text for page in pages.values())
        assert all(text.encode() not in content for content in kept)


@pytest.mark.parametrize(
    "path",
    [
        "/nowhere",
        "/verdicts/0",
        "/episodes/1/0",
        "/episodes?page=0",
        f"/episodes/{10**30}/0",
        "/pairs?before=zz",
        "/pairs?show=x",
        "/tasks/practice/0",
        "/static/..%2Fapp.py",
        "/approve",
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(parity, ui, path):
    reply = ui(parity).get(path)
    assert 400 <= reply.status_code < 500
    assert 'role="alert"' in reply.text


def test_a_page_of_another_origin_can_neither_drive_nor_frame_it(waiting, ui):
    client, live = ui(waiting), waiting.resolve("live")
    form = {"pair": waiting.resolve("g1"), "live": live}
    for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "x.example"}):
        assert client.post("/approve", data=form, headers=headers).status_code == 403
    assert waiting.resolve("live") == live
    policy = client.get("/").headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_a_mixture_is_shown_by_specialist_and_with_its_routes(parity, script, ui, tmp_path):
    script.answers |= dict(rows := list(sorting_rows(100)))
    parity.add_tasks(table(tmp_path / "sorting.csv", rows), specialist="sorter")
    parity.improve()
    client = ui(parity)
    pages = {path: words(page) for path, page in crawl(client).items()}
    listing = client.views.index.listing(EpisodeFilter(specialist="sorter", outcome="failed"))
    assert {row.input for row in listing.rows} <= dict(rows).keys()
    assert listing.rows[0].cause and set(client.views.index.sizes()) == {"default", "sorter"}
    assert any("specialist: sorter" in text for text in pages.values())
    asked = {"pair": "live", "messages": [{"role": "user", "content": "cherry 7"}]}
    assert "<b>sorter</b>" in client.post("/playground/turn", json=asked).json()["html"]


def test_the_server_has_the_console_under_its_own_prefix(parity):
    with closing(Stage(parity.path)) as stage:
        home = stage.http.get("/console", follow_redirects=True)
        found = re.findall(r'(?:href|src|action)="(/[^"]*)"', home.text)
        assert len(found) > 10 and all(path.startswith("/console/") for path in found)
        assert {stage.http.get(path).status_code for path in found} == {200}
        asked = {"pair": "live", "messages": [{"role": "user", "content": "1001"}]}
        turn = stage.http.post("/console/playground/turn", json=asked).json()
        assert turn["message"]["content"] in ("even", "odd")


@pytest.mark.slow
def test_reading_loads_no_model(waiting, tmp_path):
    program = (
        "import sys, pathlib; from pawl.console.app import console\n"
        "from pawl.report.report import write_report\n"
        "with console(pathlib.Path(sys.argv[1])) as app: app.state.views.index.refresh(None)\n"
        "write_report(sys.argv[1], pathlib.Path(sys.argv[2]))\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, waiting.path, tmp_path / "r.html"], check=True)
