"""Makes the specimen of this release's formats: `python -m tests.formats.make`.

Each release adds its own to `specimens/`. An old one is never made again, edited or removed: it
stands for what users have on their disks. If it no longer opens, mend Pawl or add a migration.
When Pawl learns to store something new, store one here and read it in `reading.py`.

| In the archive | Is |
|---|---|
| `shop/` | A workspace on weights, with two specialists, users, and a run that was interrupted |
| `desk/` | A workspace on an endpoint, with a calibrated judge |
| `till/`, `agent/`, `faq/` | Since 0.2.0: an environment, an application and a template |
| `base/` | A random model, kept because pairs name it by its digest |
| `registry/`, `export/`, `snapshot.json` | What `shop` wrote outside itself |
| `imported.txt` | Since 0.2.0: the digest of a pair with tools that `shop` imported |
| `state/` | `XDG_STATE_HOME`, with a made-up key of trust |
| `expected.json`, `given.json` | How this release read it all, and the API keys that it gave out |
"""

import getpass
import json
import platform
import re
import sys
import tarfile
import tempfile
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.cli.main import main
from pawl.store.events import StageEvent
from pawl.testing import override
from tests import tiny
from tests.formats import own_code, reading, stand_ins
from tests.mixture import shop
from tests.scripted import amend, write_csv
from tests.serving.stage import Stage, bearer

SPECIMENS = Path(__file__).parent / "specimens"

_TOOLS = """\
version = 1
model.id = "base"
resources.system_prompt = "Look it up."
[mcp.servers.rates]
command = "made-up-server"
env = { API_TOKEN = "made-up-token" }
[pawl]
version = 1
[[pawl.specialists]]
name = "bank"
[[pawl.specialists]]
name = "weather"
description = "The weather."
spelling = "spans"
constraint = { kind = "tools", decline = "Not here." }
"""


def make(root, inputs, patch, run_on):
    patch.setenv("PAWL_USER", "owner")
    patch.setenv("XDG_STATE_HOME", str(root / "state"))
    (root / "state" / "pawl").mkdir(parents=True)
    (root / "state" / "pawl" / "trust.key").write_bytes(b"made-up." * 4)
    small = {"hidden_size": stand_ins.WIDTH, "intermediate_size": 16, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2, "tie_word_embeddings": True}
    patch.setitem(tiny.ARCHITECTURES, "llama", tiny.ARCHITECTURES["llama"] | small)
    tiny.model_folder(inputs).rename(root / "base")
    script = stand_ins.script_the_engine(run_on)

    with _begin(root, inputs) as work:
        _improve(work, inputs)
        given = _serve(work, inputs)
        _tend(work, inputs)
        _hand_out(work)
        _interrupt(work, script, inputs)
    _desk(root, inputs)
    own_code.make(root, inputs, script)
    (root / "given.json").write_text(json.dumps(given))
    (root / "expected.json").write_text(json.dumps(reading.read(root)))


def _begin(root, inputs):
    data = write_csv(inputs / "bank.csv", shop.rows("bank", 120))
    options = {"specialist": "bank", "prompt": _prompt(inputs, "Sort it."), "base": root / "base"}
    Workspace.init(root / "shop", data, **options).close()
    text = (file := root / "shop" / "pawl.toml").read_text()
    text = text.replace(json.dumps(str(root / "base")), '"../base"')
    # Else the turns would have expired by the time that a later release reads them.
    file.write_text(text.replace("# keep_days = 30", "keep_days = 36500") + 'embedder = ""\n')
    return Workspace(root / "shop")


def _improve(work, inputs):
    assert work.improve()[0].released
    _add(work, inputs, "weather")
    assert work.improve()[0].released


def _serve(work, inputs):
    keys = {name: work.add_key(name) for name in ("app", "old")}
    keys["u1"] = work.add_key("u1", user="u1")
    work.revoke_key("old")
    work.trust_key("app")
    amend(work, 'admits = "proven"', 'admits = "safe"')
    amend(work, "# recall = 0.8", "recall = 0")
    candidate = work.commit(prompt=_prompt(inputs, "Sort it well."))
    work.start_canary(candidate, share=0.5)
    with closing(Stage(work.path)) as stage:
        for n, (text, _) in enumerate(shop.rows("bank", 6, 7000)):
            turn = stage.chat(text, keys["app"], user=f"u{n + 1}").json()["id"]
            said = {"id": turn} | ({"score": 1} if n % 2 else {"correction": "bank-odd"})
            said |= {"comment": "That was quick."} if n == 1 else {}
            stage.http.post("/v1/feedback", json=said, headers=bearer(keys["app"]))
        one = stage.respond("show fees on my savings account 8000", keys["u1"]).json()["id"]
        assert stage.respond("and on 8001", keys["u1"], previous_response_id=one).is_success
    work.stop_canary()
    work.approve_feedback([work.review_feedback()[0].id])
    return keys


def _tend(work, inputs):
    work.release(work.commit(prompt=_prompt(inputs, "Sort.")), anyway=True, override="Shorter.")
    work.rollback()
    [task] = work.open_sealed(1, reason="To see one.")
    kept, undone, *_ = dict.fromkeys(episode["task"] for episode in work.episodes())
    for corrected in (kept, undone):
        work.correct(corrected, "bank-odd", also=True)
    work.undo_correction(undone)
    work.forget("u6")
    assert work.erase(task.request.user_text()).tasks
    (file := inputs / "tools.toml").write_text(_TOOLS)
    work.trust(imported := work.import_hcp(file))
    (work.path.parent / "imported.txt").write_text(imported)
    work.remember("u1", "My dog is called Zzyzx.")
    assert work.train_personal("u1").verdict == "pass"


def _hand_out(work):
    root = work.path.parent
    work.write_regression()
    work.export("g1", root / "export")
    for file in (root / "export").rglob("*.json"):
        file.write_text(file.read_text().replace(str(root / "base"), "../base"))
    work.publish("weather", root / "registry", owner="A team", licence="MIT")
    work.pull("weather", root / "registry")
    with suppress(SystemExit):
        main(["-C", str(work.path), "memory", "snapshot", "u1", "--out", f"{root}/snapshot.json"])


def _interrupt(work, script, inputs):
    def stop():
        if work._store.history.entries(StageEvent)[-1].event.stage == "kitchen/train":
            raise KeyboardInterrupt

    _add(work, inputs, "kitchen")
    script.before_step = stop
    with pytest.raises(KeyboardInterrupt):
        work.improve()
    script.before_step = lambda: None


def _desk(root, inputs):
    rows = [(f"item {n} please", f"right item {n} please") for n in range(160)]
    data = write_csv(inputs / "desk.csv", rows)
    with closing(stand_ins.endpoint()) as server:
        options = {"endpoint": server.url, "model": "own", "checker": "exact"}
        Workspace.init(root / "desk", data, **options).close()
        with (root / "desk" / "pawl.toml").open("a") as config:
            config.write(f'[endpoints.judge]\nurl = "{server.url}"\nmodel = "judge"\n')
            config.write("input_price = 1\noutput_price = 2\n")
        with Workspace(root / "desk") as work:
            judged = 'by = "model"\nmodel = "judge"\nrubric = "Be correct."\n#'
            amend(work, 'by = "reference"', judged)
            assert not work.calibrate().shortfall
            assert work.approve(work.commit(prompt=_prompt(inputs, "right"))).verdict == "pass"


def _add(work, inputs, topic):
    work.add_tasks(write_csv(inputs / f"{topic}.csv", shop.rows(topic, 120)), specialist=topic)


def _prompt(inputs, text):
    (file := inputs / "prompt.txt").write_text(text)
    return file


def refuse_what_is_local(root):
    """Every byte is searched, and so are a database's free pages and its log."""
    paths = {root.parent, Path.home(), Path.cwd(), Path(sys.prefix)} - {Path("/")}
    # A shorter name would turn up in binary data by chance.
    own = (name for name in (platform.node(), getpass.getuser()) if len(name) > 3)
    names = (rf"(?<![\w-]){re.escape(name)}(?![\w-])" for name in own)
    local = re.compile("|".join([*(re.escape(str(path)) for path in paths), *names]).encode())
    files = (file for file in sorted(root.rglob("*")) if file.is_file())
    found = [f"{f.relative_to(root)}: {m[0]}" for f in files if (m := local.search(f.read_bytes()))]
    if found:
        sys.exit("\n".join(["These hold a path or a name of this machine:", *found]))


def pack(root, file):
    def plain(member):
        mode = 0o755 if member.isdir() else 0o644
        owner = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
        return member.replace(**owner, mtime=0, mode=mode, deep=False)

    with tarfile.open(file, "x:xz", preset=9) as archive:
        for part in sorted(root.iterdir()):
            archive.add(part, part.name, filter=plain)


if __name__ == "__main__":
    if (specimen := SPECIMENS / f"{version('pawl-loop')}.tar.xz").exists():
        sys.exit(f"{specimen} is there already, and a specimen is never made again.")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        root, inputs = (Path(name).resolve() / part for part in ("specimen", "inputs"))
        inputs.mkdir()
        with ExitStack() as stack:
            make(root, inputs, patch, lambda *given: stack.enter_context(override(*given)))
        refuse_what_is_local(root)
        pack(root, specimen)
    print(f"Wrote {specimen} ({specimen.stat().st_size / 1000:,.0f} kB).")
