"""A server thinks, stops thinking and answers as the embedded engine does."""

import pytest

from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.settings import EngineSettings
from tests.engine.test_thinking import LABELS, model_with
from tests.executors.rigs import agree, needs_llama, prompt, run, served


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vllm", pytest.param("llama-server", marks=needs_llama)])
def test_a_server_thinks_as_the_engine_does(kind, models, store, tmp_path, stand_in, request):
    base = model_with(models, "qwen3")
    settings = {"url": stand_in(base).url} if kind == "vllm" else {"command": (kind, "-t", "1")}
    executor, pieces = served(base, store, tmp_path, kind=kind, **settings), []
    request.addfinalizer(executor.unload)
    engine = Engine(locate(str(base)), store, EngineSettings(dtype="float32"))
    for grammar in (LABELS, None):
        asked = {"most": 4, "grammar": grammar, "thinking_tokens": 5}
        [ours] = run(executor, prompt(**asked, watch_thinking=pieces.append))
        [engines] = run(engine, prompt(**asked))
        assert agree(ours, engines)
        assert ours.thinking and ours.thinking_tokens == engines.thinking_tokens > 5
        assert "".join(pieces).strip() == ours.thinking
        assert not grammar or ours.text in ("red", "green")
        pieces.clear()
