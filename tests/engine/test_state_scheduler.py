import random

import pytest

from pawl.engine.model_cache import StateLayout
from pawl.engine.scheduler import Sequence
from pawl.engine.state_scheduler import StateScheduler


@pytest.mark.parametrize("seed", range(40))
def test_every_row_goes_on_from_its_own_past_within_the_memory(seed, monkeypatch):
    """A state's cache is the prefix that it stands for, and no model runs."""
    chance = random.Random(seed)
    monkeypatch.setattr("pawl.engine.state_scheduler._REMEMBERED_TOKENS", chance.randrange(300))
    layout = StateLayout(50, chance.randrange(3), *(chance.random() < 0.7 for _ in range(3)))
    memory, max_tokens = chance.randrange(350, 3000), chance.randrange(16, 90)
    scheduler = StateScheduler(
        layout, memory, max_rows=chance.randrange(1, 9), max_tokens=max_tokens
    )
    stems = [[chance.randrange(2) for _ in range(90)] for _ in range(3)]
    unfinished = []
    for ticket in range(30):
        tokens = [*chance.choice(stems)[: chance.choice([0, 20, 50, 88, 90])], chance.randrange(2)]
        limit = len(tokens) + chance.randrange(1, 30)
        unfinished.append(
            Sequence(ticket, chance.choice([None, "a"]), tokens, [], len(tokens), limit)
        )
        scheduler.add(unfinished[-1])
    for _ in range(20000):
        if not unfinished:
            break
        batch, ready = scheduler.schedule()
        kept = [*scheduler._snapshots.values(), *(r.state for r in scheduler._running.values())]
        assert sum(layout.bytes_for(state.length) for state in kept) <= memory
        [width] = {len(span.tokens) for span in batch.spans}
        assert len({span.state.length > 0 for span in batch.spans}) == 1
        assert layout.joins or len(batch.spans) == 1
        assert layout.mixes_adapters or len({span.adapter for span in batch.spans}) == 1
        assert batch.size <= max_tokens or not layout.chunks
        assert layout.chunks or width == 1 or not batch.spans[0].state.length
        for span in batch.spans:
            span.state.cache = (*(span.state.cache or [span.adapter]), *span.tokens)
            span.state.length += width
        for sequence, row in zip(ready, batch.wanted, strict=True):
            assert batch.spans[row].state.cache == (sequence.adapter, *sequence.tokens)
            sequence.tokens += [chance.randrange(2) for _ in range(chance.choice([1, 1, 3, 12]))]
            if len(sequence.tokens) >= sequence.limit:
                scheduler.remove(sequence)
                unfinished.remove(sequence)
        if unfinished and chance.random() < 0.01:
            scheduler.remove(unfinished.pop(chance.randrange(len(unfinished))))
        if chance.random() < 0.005:
            scheduler.restart()
    assert not unfinished
