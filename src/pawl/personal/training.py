"""Trains a user's memories and corrections into an adapter, which is kept if it passes the gate."""

from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.executors import Trainer
from pawl.core.progress import duration
from pawl.core.tasks import SetName, Task
from pawl.core.users import CompatibilityKey, PersonalAdapter, is_from_user
from pawl.core.verdicts import overall
from pawl.improve.trainer import TrainJob, run_training
from pawl.personal import examples
from pawl.personal.evaluation import AdapterEvaluation
from pawl.personal.examples import UserData, user_data
from pawl.personal.questions import Fact, QuestionGenerator, related_to
from pawl.personal.removal import remove_adapter, sweep
from pawl.project import contracts, owners
from pawl.project.personal import compatibility_key
from pawl.project.runtime import Runtime
from pawl.project.sets import joined, load_set
from pawl.rollout.pairs import uncached_embeddings
from pawl.store.cache import Cache
from pawl.store.disk import writing
from pawl.store.users import UserStore, user_store

_RATE_FACTOR = 0.6
"""Times the loop's learning rate. This adapter has to leave all else as it was."""

_DEV = 100


def consolidate(
    runtime: Runtime,
    user: str,
    specialist: str,
    recorded: Sequence[Task],
    given: Sequence[Task],
    seconds: float | None,
) -> PersonalAdapter:
    """Trains and gates a user's adapter, and releases it to them if it passes.

    `recorded` are their corrections from the traffic, and `given` are those from a file.
    """
    user_files = user_store(runtime.store.path, user)
    previous = (user_files.released() or (user, None))[1]
    data = user_data(runtime, user, previous, recorded, specialist, given)
    name = data.part.name
    if runtime.memories.get(user).memories and not data.memories:
        runtime.progress.note(f"{name} cannot answer in words, so memories are left out.")
    if not (data.memories or data.corrections):
        mend = "Add memories with `pawl memory add`, or give --corrections FILE or --specialist."
        raise InputError(f"there is nothing of {user}'s for {name} to learn", mend=mend)

    def is_stale() -> bool:
        """Tells whether a memory was deleted meanwhile. Deleting one takes no lock."""
        kept = {memory.id for memory in runtime.memories.get(user).memories}
        return not kept.issuperset(memory.id for memory in data.memories)

    try:
        result = _train_and_gate(runtime, user_files, data, previous, seconds)
    except BaseException:
        if is_stale():
            sweep(runtime, user_files)
        raise
    if result.verdict == "pass" and not is_stale():
        user_files.release(user, result)
    sweep(runtime, user_files)
    if is_stale():
        if (found := user_files.released()) and found[1].adapter == result.adapter:
            remove_adapter(runtime, user_files)
        raise InputError("a memory was deleted during the training", mend="Run it again.")
    return result


def _train_and_gate(
    runtime: Runtime,
    user_files: UserStore,
    data: UserData,
    previous: PersonalAdapter | None,
    seconds: float | None,
) -> PersonalAdapter:
    """Trains from the live specialist each time, so that nothing deleted is carried over."""
    store, pair, seed = runtime.store, runtime.store.history.live(), runtime.config.seed
    part, memories, corrections = data.part, data.memories, data.corrections
    contract = contracts.accepted(runtime.root, store)
    key = compatibility_key(runtime.pairs, pair, part.name)
    assert key is not None
    if server := runtime.models.server_for(key.base):
        server.require("load a new adapter", "a personal adapter")
    facts = list(dict.fromkeys(Fact.of(memory.text) for memory in memories))
    generator = QuestionGenerator(facts, related_to(runtime, facts))
    asked = {fact: examples.split_questions(generator, fact, seed) for fact in facts}
    held_back = {fact: texts for fact, (_, texts) in asked.items()}
    dev = _shared_tasks(runtime, "dev", data)[:_DEV]

    def gated(adapter: str, rehearsed: tuple[str, ...]) -> PersonalAdapter:
        with closing(Cache(user_files.workshop(), "episodes")) as cache:
            exam = AdapterEvaluation(runtime, pair, part.name, adapter, cache)
            clauses = tuple(exam.clauses(held_back, corrections, dev, contract))
        return PersonalAdapter(
            verdict=overall(clauses),
            clauses=clauses,
            adapter=adapter,
            footing=key,
            memories=memories,
            corrections=corrections,
            rehearsed=rehearsed,
            at=datetime.now(UTC).isoformat(timespec="seconds"),
        )

    if previous and _learnt(previous) == (memories, corrections, key.base, key.start):
        runtime.progress.note("Nothing new is to be learnt, so their adapter is only gated again.")
        again = gated(previous.adapter, previous.rehearsed)
        if again.verdict != "fail":
            return again
        runtime.progress.note("It fails under the live pair, so it is trained anew.")
    practice = [t for t in _shared_tasks(runtime, "practice", data) if not t.instance]
    practice = practice[: examples.own_task_count(len(facts))]
    taught = {fact: texts for fact, (texts, _) in asked.items()}
    general = (
        examples.general_questions(generator, len(facts), seed)
        if part.constraint.kind == "none"
        else []
    )
    adapter = train(runtime, user_files, key, taught, corrections, general, practice, seconds)
    return gated(adapter, tuple(task.id for task in practice))


def train(
    runtime: Runtime,
    user_files: UserStore,
    key: CompatibilityKey,
    asked: dict[Fact, list[str]],
    corrections: Sequence[Task],
    general: Sequence[str],
    practice: Sequence[Task],
    seconds: float | None,
) -> str:
    """Trains the adapter and returns its name. It and its checkpoint stay in the user's folder."""
    pair, lora_trainer = runtime.store.history.live(), trainer(runtime, user_files)
    agent = runtime.mixture(pair).agent(key.specialist)
    with uncached_embeddings():
        rows = [
            *examples.fact_examples(agent, asked),
            *examples.correction_examples(agent, corrections),
        ]
        runtime.progress.update("Collecting its current replies to train on", 0)
        executor = runtime.models.executor_for(pair)
        rows += examples.rehearsal_examples(agent, executor, general, practice, len(asked))
    usual = runtime.config.improve.train_config(len(rows), runtime.config.seed)
    rate = usual.learning_rate * _RATE_FACTOR
    recipe = usual.model_copy(update={"learning_rate": rate, "batch_size": 8, "epochs": 1})
    # A run that is stopped in the gate goes on from there.
    taught = [[row.prompt.messages[-1].content, row.reply] for row in rows]
    note = user_files.workshop() / digest([key.digest(), recipe.digest(), taught])
    if note.exists() and (name := note.read_text()) in user_files.names():
        return name
    needed = lora_trainer.estimate(rows, recipe)
    runtime.progress.note(
        f"Training on {len(rows):,} examples, for about {duration(min(needed, seconds or needed))}."
    )
    job = TrainJob(rows, recipe, key.start, seconds)
    trained = run_training(lora_trainer, job, runtime.progress, "Training")
    with writing(note):
        note.write_text(trained.adapter)
    return trained.adapter


def trainer(runtime: Runtime, user_files: UserStore) -> Trainer:
    return runtime.models.personal_trainer(user_files, user_files.workshop)


def _shared_tasks(runtime: Runtime, name: SetName, data: UserData) -> list[Task]:
    """Returns the specialist's tasks that came from no user, to keep others' words out."""
    first = owners.first(runtime.store, runtime.pairs)
    tasks = owners.by_owner(joined(load_set(runtime.store, name)), first)[data.part.name]
    theirs = {task.id for task in data.corrections}
    return [task for task in tasks if not is_from_user(task) and task.id not in theirs]


def _learnt(done: PersonalAdapter) -> object:
    return done.memories, done.corrections, done.footing.base, done.footing.start
