"""Tasks from reasoning-gym (`pip install reasoning-gym`), at the levels of its own curricula.

pawl init sums --env examples/reasoning.py:Sums

For another data set that has a curriculum, subclass `Sums` and set `dataset`. The verifier wants
the answer alone, or between `<answer>` tags, so ask for that with `--prompt`. This has run with
reasoning-gym 0.1.25, which pins an older `tabulate` than constraints.txt does, so install it in a
virtual environment of its own.
"""

from reasoning_gym.factory import create_curriculum, create_dataset
from reasoning_gym.utils import extract_answer

from pawl import Scenario


class Sums(Scenario):
    dataset = "chain_sum"
    difficulties = (1, 2, 3, 4)

    def __init__(self, seed, difficulty):
        curriculum = create_curriculum(self.dataset)
        curriculum.set_global_level(difficulty - 1)
        config = curriculum.generate_configuration({"seed": seed, "size": 1})
        self.problems = create_dataset(self.dataset, **vars(config))
        self.problem = self.problems[0]
        self.request = self.problem["question"]

    def score(self, answer):
        return self.problems.score_answer(extract_answer(answer) or answer, self.problem)


class Backwards(Sums):
    dataset = "spell_backward"
