import random

import pytest

from pawl.engine.attention import plan
from pawl.engine.prefix_cache import PrefixCache
from pawl.engine.scheduler import Scheduler, Sequence


@pytest.mark.parametrize("seed", range(25))
def test_every_query_sees_exactly_its_own_past_under_pressure(seed):
    """Slots are filled with the prefix that they stand for, and read back through the tiles."""
    chance = random.Random(seed)
    cache = PrefixCache(chance.randrange(70, 200), keep=chance.randrange(100))
    scheduler = Scheduler(
        cache, max_rows=chance.randrange(1, 9), max_tokens=chance.randrange(1, 60)
    )
    stem = [chance.randrange(2) for _ in range(40)]
    ends = {}
    for ticket in range(30):
        tokens = [*stem[: chance.randrange(40)], chance.randrange(2)]
        sequence = Sequence(ticket, chance.choice([None, "a", "b"]), tokens)
        sequence.continues = chance.random() < 0.2
        ends[sequence] = len(tokens) + chance.randrange(1, 30)
        scheduler.add(sequence)
    memory = {}
    for _ in range(5000):
        if not ends:
            break
        batch, ready = scheduler.schedule()
        rows = [(s.adapter, *s.tokens[: n + 1]) for s in batch.spans for n in range(s.start, s.end)]
        memory.update(zip(batch.row_slots(), rows, strict=True))
        stacks, order = plan(batch.spans)
        seen = [
            {int(d): memory[slot] for slot, d in zip(slots, distances, strict=True) if d >= 0}
            for stack in stacks
            for slots, tile in zip(stack.slots, stack.distance, strict=True)
            for distances in tile
        ]
        for row, place in zip(rows, order, strict=True):
            assert seen[place] == {d: row[: len(row) - d] for d in range(len(row) - 1)}
        for sequence, slot in zip(ready, batch.wanted, strict=True):
            assert slot in batch.row_slots()
            assert memory[slot] == (sequence.adapter, *sequence.tokens)
            sequence.tokens += [chance.randrange(2) for _ in range(chance.choice([1, 1, 3]))]
            if len(sequence.tokens) >= ends[sequence]:
                scheduler.remove(sequence)
                del ends[sequence]
    assert not ends
    assert cache.available == cache.capacity


@pytest.mark.parametrize(("capacity", "for_episodes"), [(400, 0), (100, 2000)])
def test_episodes_compute_each_token_once_though_not_all_fit_the_cache(capacity, for_episodes):
    cache = PrefixCache(capacity)
    scheduler = Scheduler(cache, max_rows=64, max_tokens=50, for_episodes=for_episodes)
    for ticket in range(20):
        scheduler.add(Sequence(ticket, None, [ticket] * 60))
    computed = ended = 0
    while ended < 20:
        batch, ready = scheduler.schedule()
        computed += batch.size
        for step in ready:
            scheduler.remove(step)
            if len(step.tokens) < 75:
                scheduler.add(Sequence(step.ticket, None, step.tokens + [99] * 5, continues=True))
            ended += len(step.tokens) == 75
    assert computed == 20 * 75
    assert scheduler.cache.capacity == max(capacity, for_episodes)
