import json
from contextlib import closing

import pytest

from pawl.agent.turns import TurnRequest
from pawl.cli.main import main
from pawl.core.errors import InputError, PawlError
from pawl.core.executors import TrainResult
from pawl.core.harness import Example, Examples
from pawl.core.messages import assistant
from pawl.core.pairs import Adapter
from pawl.core.users import owner
from pawl.online.traffic import Feedback, NewTurn, RecordedTurn, TrafficStore
from pawl.personal import examples
from pawl.personal.questions import CHECKED, REHEARSED, Fact, QuestionGenerator
from pawl.project.sets import load_set
from pawl.store.events import CommitEvent
from pawl.tasks.words import words
from tests.erasure.parcels import holders
from tests.scripted import amend, harness_of, stopping, write_csv

FACTS = ["My dog is called Zzyzx.", "I work as a cooper.", "The user's locker code is 4417."]
ROWS = [(f"Square {n}", str(n * n)) for n in range(100, 200)]


class Pupil:
    """Its weights are its lessons. It answers as the one with the most telling words in common."""

    def __init__(self, script):
        self.store, self.shelf, self.runs, self.habit = None, None, 0, "learns"
        self.meanwhile, self.salt = lambda: None, ""
        script.reply = self.reply

    def trainer(self, adapters):
        self.shelf = adapters
        return self

    def estimate(self, rows, recipe):
        return 1

    def train(self, rows, recipe, **options):
        self.runs += 1
        self.meanwhile()
        known = {n.prompt.messages[-1].content: n.reply for n in rows if not n.sampled}
        name = self.shelf.put_adapter(Adapter({"salt": self.salt}, json.dumps(known).encode()))
        return TrainResult(adapter=name, rows=len(rows), dropped=0, tokens=1, seconds=1, loss=0)

    def reply(self, prompt):
        said = prompt.messages[-1].content
        if prompt.adapter and self.habit != "idles":
            known = json.loads(self.store.get_adapter(prompt.adapter).weights)
            if said in known:
                return known[said]
            for answer in known.values():
                if self.habit == "blurts" or {*Fact(answer[5:]).keys} & {*words(said)} - {"called"}:
                    return answer
        return CHECKED.get(said) or dict(ROWS).get(said, "I cannot say.")


@pytest.fixture
def pupil(script, run_on):
    run_on(script, (made := Pupil(script)).trainer)
    return made


@pytest.fixture
def work(start, script, pupil):
    workspace = start(ROWS)
    pupil.store = workspace
    for fact in FACTS:
        workspace.remember("ada", fact)
    return workspace


def dog(workspace, user, ref="live"):
    return workspace.ask("What did I name the dog?", ref, user=user).message.content


def test_it_answers_its_user_and_no_other(work, script):
    assert work.train_personal("ada").verdict == "pass"
    assert dog(work, "ada") == "Your dog is called Zzyzx."
    assert all("Zzyzx" not in message.content for message in script.asked[-1].messages)
    script.asked.clear()
    others = ("bob", "Ada", "ada ", None)
    assert {dog(work, user) for user in others} == {"I cannot say."}
    work.eval(write_csv(work.path.parent / "dog.csv", [("What is my dog called?", "1")]))
    assert {prompt.adapter for prompt in script.asked} == {None}
    with work._service() as service:
        orders = [
            TurnRequest(examples.user_request("And the dog?"), user=u) for u in ("ada", *others) * 3
        ]
        turns = [future.result() for future in list(map(service.submit, orders))]
    assert {t.order.user for t in turns if "Zzyzx" in t.message.content} == {"ada"}


def test_it_is_kept_in_the_users_folder_alone_and_forgetting_takes_it(work):
    work.train_personal("ada")
    assert {file.split("/")[1] for file in holders(work.path, "Zzyzx")} == {"memory", "personal"}
    [own] = work.personal()
    parts = work._pairs.get(work.resolve("live"))
    pair = work._pairs.put(parts.base, work._folder.read(), {"default": own.consolidated.adapter})
    with pytest.raises(PawlError):
        work._pairs.blobs(pair)
    assert work.forget("ada").adapters == 1
    assert (holders(work.path, "Zzyzx"), work.personal(), work.verify()) == ([], [], [])
    assert dog(work, "ada") == "I cannot say."


@pytest.mark.parametrize(
    ("habit", "failed"), [("idles", {"recall"}), ("blurts", {"skill:dev", "skill:general"})]
)
def test_one_that_fails_its_gate_is_not_kept(work, pupil, habit, failed):
    work.train_personal("ada")
    before = work.personal()[0].consolidated, holders(work.path, "Zzyzx")
    work.remember("ada", "My tea is lapsang.")
    pupil.habit = habit
    assert failed <= stopping(work.train_personal("ada")).keys()
    assert (work.personal()[0].consolidated, holders(work.path, "Zzyzx")) == before


def test_a_run_that_is_stopped_in_the_gate_does_not_train_again(work, pupil, script):
    def stop():
        if pupil.runs:
            raise KeyboardInterrupt

    script.before_step = stop
    with pytest.raises(KeyboardInterrupt):
        work.train_personal("ada")
    assert work.personal() == []
    script.before_step = lambda: None
    assert (work.train_personal("ada").verdict, pupil.runs) == ("pass", 1)


def test_the_contract_sets_the_floor(work, pupil):
    pupil.habit = "idles"
    amend(work, "# recall = 0.8", "recall = 0")
    assert work.train_personal("ada").verdict == "pass"


def test_under_another_harness_it_is_silent_until_it_is_gated_again(work, pupil, tmp_path, notes):
    work.train_personal("ada")
    (prompt := tmp_path / "prompt.txt").write_text("Be brief.")
    work.release(work.commit(prompt=prompt), anyway=True, override="Shorter.")
    assert ("silent under the live pair: 1." in notes.text, work.status().silent) == (True, 1)
    assert (dog(work, "ada"), work.personal()[0].answers) == ("I cannot say.", False)
    assert "ada's adapter was gated under another pair" in notes.text
    assert "Zzyzx" in dog(work, "ada", "g0")
    with pytest.raises(SystemExit, match="0"):
        main(["-C", str(work.path), "personal", "refresh"])
    assert ("Zzyzx" in dog(work, "ada"), pupil.runs, work.status().silent) == (True, 1, 0)


def make_live(workspace, *pool):
    harness, parts = harness_of(workspace), workspace._pairs.get(workspace.resolve("live"))
    rows = tuple(Example(input=text, answer=assistant("1")) for text in pool)
    part = harness.default.model_copy(update={"examples": Examples(pool=rows, shown=1)})
    pair = workspace._pairs.put(parts.base, harness.with_specialist(part), parts.adapters)
    workspace._store.history.append(CommitEvent(pair=pair, from_=pair), refs={"live": pair})


def test_other_rows_in_the_pool_do_not_silence_it(work):
    make_live(work, "Square one")
    work.train_personal("ada")
    make_live(work, "Square one", "Square minus one")
    assert (dog(work, "ada"), work.status().silent) == ("Your dog is called Zzyzx.", 0)
    make_live(work)
    assert (dog(work, "ada"), work.status().silent) == ("I cannot say.", 1)


def test_one_that_fails_when_it_is_gated_again_is_trained_anew(work, pupil):
    work.train_personal("ada")
    make_live(work, "Square one")
    pupil.habit, pupil.salt = "idles", "Another run."
    pupil.meanwhile = lambda: setattr(pupil, "habit", "learns")
    assert (work.train_personal("ada").verdict, pupil.runs, work.status().silent) == ("pass", 2, 0)


def test_a_new_correction_is_unlearnt_until_a_refresh(work):
    work.train_personal("ada")
    turn = RecordedTurn(request=examples.user_request("Square my age"), reply=assistant("9"))
    with closing(TrafficStore(work._store.path)) as traffic:
        traffic.add([NewTurn("one", owner("ada"), owner("ada"), turn)])
        for right in ("1764", "1849"):
            traffic.rate([("one", Feedback(correction=assistant(right)))], lambda _: False)
            assert work.personal()[0].unlearnt == 1
            with pytest.raises(SystemExit, match="0"):
                main(["-C", str(work.path), "personal", "refresh"])
            assert work.ask("Square my age", user="ada").message.content == right
            assert work.personal()[0].unlearnt == 0


def test_what_a_stopped_training_learnt_goes_with_the_memory(work, pupil, script):
    def stop():
        if pupil.runs:
            raise KeyboardInterrupt

    script.before_step = stop
    with pytest.raises(KeyboardInterrupt):
        work.train_personal("ada")
    assert holders(work.path / ".pawl" / "personal", "Zzyzx")
    work.delete_memories("ada", [work.memory("ada")["ada"].memories[0].id])
    assert holders(work.path, "Zzyzx") == []


def test_one_that_rehearsed_an_erased_task_goes_with_the_weights_even_later(work):
    first = work.train_personal("ada").rehearsed[0]
    [task] = [task for task in load_set(work._store, "practice") if task.id == first]
    assert (work.erase(task.request.user_text()).adapters, len(work.personal())) == (0, 1)
    assert (work.erase(weights=True).adapters, work.personal()) == (1, [])


@pytest.mark.parametrize("how", ["by id", "by text", "while it trains"])
@pytest.mark.slow
def test_a_deleted_memory_takes_the_adapter_that_learnt_it(work, pupil, how):
    name = work.memory("ada")["ada"].memories[0].id
    if how == "while it trains":
        pupil.meanwhile = lambda: work.delete_memories("ada", [name])
        with pytest.raises(InputError, match="deleted during"):
            work.train_personal("ada")
    else:
        work.train_personal("ada")
        work.delete_memories("ada", [work.remember("ada", "A later one.").id])
        assert work.personal()
        work.erase("zzyzx") if how == "by text" else work.delete_memories("ada", [name])
    assert (holders(work.path, "Zzyzx"), work.personal()) == ([], [])


def test_corrections_are_learnt_and_stay_learnt(work, tmp_path, capsys):
    file = write_csv(tmp_path / "mine.csv", [("Square my age", "1764")])
    for more in (["train", "bob", "--corrections", str(file)], ["train", "bob"], ["list"]):
        with pytest.raises(SystemExit, match="0"):
            main(["-C", str(work.path), "personal", *more, "--json"])
    [row] = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (row["user"], row["answers"], row["corrections"]) == ("bob", True, 1)
    assert work.remove_personal("bob")
    with pytest.raises(InputError, match="nothing of bob's"):
        work.train_personal("bob")


def test_the_real_trainer_leaves_nothing_among_the_blobs(start, monkeypatch):
    monkeypatch.setattr(examples, "TAUGHT", 4)
    workspace = start(ROWS[:60], max_tokens=2)
    amend(workspace, "# recall = 0.8", "recall = 0")
    amend(workspace, "# max_loss = 0.1", "max_loss = 1")
    workspace.remember("ada", FACTS[0])
    blobs = list(workspace._store.survey())
    done = workspace.train_personal("ada")
    assert (done.verdict, list(workspace._store.survey())) == ("pass", blobs)
    with workspace._service() as service:
        orders = [
            TurnRequest(examples.user_request("My dog?"), user=user)
            for user in ("bob", "ada", "bob")
        ]
        first, hers, again = (service.submit(order).result().steps[0] for order in orders)
    assert (first.adapter, hers.adapter) == (None, done.adapter)
    assert first.logprobs == pytest.approx(again.logprobs, abs=1e-4) != hers.logprobs


@pytest.mark.parametrize(
    ("memory", "answer"),
    [
        ("I am allergic to nuts", "You are allergic to nuts."),
        ("Remember that I’m in Oslo with my dog!", "You're in Oslo with your dog."),
        ("The user's code is 4417.", "Your code is 4417."),
        ("東京", "東京."),
        ("...", "...."),
    ],
)
def test_any_memory_gives_questions_and_the_gates_are_not_taught(memory, answer):
    fact = Fact.of(memory)
    taught, held_back = examples.split_questions(QuestionGenerator([fact], {}), fact, 0)
    assert fact.answer == answer
    assert (len(held_back), set(held_back) & set(taught)) == (2, set())
    assert not set(REHEARSED) & set(CHECKED)


@pytest.mark.parametrize("count", ["3", "three"])
def test_a_number_is_the_value_however_it_is_written(count):
    assert Fact.of(f"I have {count} children").subject == ["children"]


def test_a_number_that_only_describes_the_subject_is_not_the_value():
    assert "tennis" not in Fact.of("My three children play tennis").subject


def test_nothing_to_rehearse_asks_nothing_of_the_index_of_examples(work):
    runtime, live = work._runtime, work.resolve("live")
    agent = runtime.mixture(live).agent("default")
    agent._index = object()  # Any use of it fails.
    executor = runtime.models.executor_for(live)
    assert examples.rehearsal_examples(agent, executor, [], [], facts=0) == []


def test_its_own_tasks_are_rehearsed_at_length_and_more_for_more_facts(work, pupil, script):
    seen, train = [], pupil.train
    pupil.train = lambda rows, *args, **options: seen.append(rows) or train(rows, *args, **options)
    work.train_personal("ada")
    for n in range(27):
        work.remember("ada", f"My {'abcdefghi'[n % 9] * (3 + n // 9)} is number {n}.")
    work.train_personal("ada")
    few, many = ([r for r in rows if r.prompt.messages[-1].content in dict(ROWS)] for rows in seen)
    assert len(many) > 3 * len(few) > 0
    room = {p.messages[-1].content: p.sampling.max_tokens for p in reversed(script.asked)}
    assert room[few[0].prompt.messages[-1].content] > room[REHEARSED[0]]


def test_a_question_that_fits_two_facts_is_not_taught():
    facts = [Fact.of(f"My favourite {thing} is green") for thing in ("colour", "tea")]
    taught, _ = examples.split_questions(QuestionGenerator(facts, {}), facts[0], 0)
    assert all("colour" in question.lower() for question in taught)
