import pytest

from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.peft_layout import read_adapter
from pawl.engine.settings import EngineSettings
from tests import tiny


@pytest.fixture
def engine_for(store):
    def make(folder, **settings):
        return Engine(locate(str(folder)), store, EngineSettings(**{"dtype": "float32"} | settings))

    return make


@pytest.fixture
def adapted(store, tmp_path):
    """A PEFT model with a random adapter, and that adapter's digest in the store."""

    def make(folder, seed, **options):
        model = tiny.peft_model(folder, seed, **options)
        model.save_pretrained(tmp_path / f"adapter{seed}")
        return model, store.put_adapter(read_adapter(tmp_path / f"adapter{seed}"))

    return make
