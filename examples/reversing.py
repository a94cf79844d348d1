"""A generator with a difficulty. In pawl.toml, under [improve]: generator = "reversing.py:make"."""

import random

PROMPT = "Reverse the words."
WORDS = """ant bag bed bird boat book box bus cake car cat chair cow cup desk dog door egg farm fish
fox frog game hat hill horse house key king lake lamp leaf map milk moon nest pen pig rain ring road
rock salt ship shoe snow star sun tea tree wall wind wolf"""


def make(seed, difficulty):
    words = random.Random(seed).sample(WORDS.split(), difficulty + 2)
    return {"input": " ".join(words), "target": " ".join(reversed(words))}


make.difficulties = range(1, 8)
