import pytest

from pawl import Workspace
from tests.cold_start import till


@pytest.fixture
def desk(tmp_path, notes, empty_model):
    """Makes a workspace on an environment of `till.SOURCE`, with settings under [improve]."""
    opened = []

    def make(name="Till", *, source=till.SOURCE, settings="", **options):
        (file := tmp_path / "till.py").write_text(source)
        given = {"env": f"{file}:{name}", "draw": 40, "base": empty_model} | options
        Workspace.init(tmp_path / "work", progress=notes, **given).close()
        with (tmp_path / "work/pawl.toml").open("a") as config:
            config.write(f'embedder = ""\ntasks = 6\ntries = 2\n{settings}\n')
        opened.append(Workspace(tmp_path / "work", progress=notes))
        return opened[-1]

    yield make
    for workspace in opened:
        workspace.close()
