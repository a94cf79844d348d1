"""Tasks from reasoning-gym (`pip install reasoning-gym`), at the levels of its own curricula.

pawl init sums --env examples/reasoning.py:Sums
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
