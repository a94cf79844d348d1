import pytest

from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.gate.reference_cases import reference_cases
from pawl.pipeline.calibrate import kept_cases
from pawl.project.sets import load_set


def task(asked, *references):
    return Task(request=Request(messages=(user(asked),)), references=map(assistant, references))


def worse(*tasks):
    return {case.request.user_text(): case.worse.text() for case in reference_cases(tasks)}


def test_a_changed_fact_is_one_that_the_request_states():
    found = worse(
        task("Oslo ships in 3 days", "Expect it in Oslo within 9 hours."),
        task("Lima ships in 5 days", "Expect it in Lima within 9 hours."),
    )
    assert found == {
        "Oslo ships in 3 days": "Expect it in Lima within 9 hours.",
        "Lima ships in 5 days": "Expect it in Oslo within 9 hours.",
    }


def test_an_answer_that_may_be_as_right_is_never_the_worse():
    reset = task("I forgot my password", "Reset your password under Settings.")
    alike = task("Password lost", "You can reset the password under Settings.")
    other = task("Where is my parcel?", "Parcels are tracked by mail.")
    assert worse(reset, alike, task("No reference")) == {}
    found = worse(reset, alike, other)
    assert found["I forgot my password"] == found["Password lost"] == other.references[0].text()
    assert found == worse(other, alike, reset)


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["judge", "exact"])
def test_a_judge_is_calibrated_with_no_file_and_no_sealed_task(hosted, checker):
    work = hosted(rows=100, checker=checker)
    found = work.calibrate().calibration
    assert (found.cases, found.grading is not None) == (50, checker == "judge")
    cases = kept_cases(work._store, "default")
    assert any("wrong" in case.worse.text() for case in cases) == (checker == "exact")
    sealed = {task.references[0] for task in load_set(work._store, "sealed")}
    assert sealed.isdisjoint(case.better for case in cases)
