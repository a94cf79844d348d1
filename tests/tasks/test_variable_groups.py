"""A column that does not bear on the answer makes no new task of a question."""

from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.tasks.groups import copies

QUESTIONS = ["When will my parcel arrive?", "How do I reset the router?", "Who signs the lease?"]
NAMES = ["north desk", "south kiosk", "harbour office"]


def tasks(answer):
    return [
        Task(
            request=Request(messages=(user(question),), variables={"branch": name}),
            references=(assistant(answer(question, name)),),
        )
        for question in QUESTIONS
        for name in NAMES
    ]


def test_one_question_with_one_answer_is_one_group_whoever_asks():
    assert copies(tasks(lambda question, _: question[:3])) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_a_variable_that_changes_the_answer_makes_tasks_of_their_own():
    assert len(copies(tasks(lambda question, name: question[:3] + name))) == 9
