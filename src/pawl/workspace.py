"""`pawl.Workspace`, the public Python API. docs/reference/python.md is made from it.

A method takes the write lock if it needs it, and calls a package below. Most import that package
when they are called, so that opening a workspace stays instant.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pawl.core.digests import short
from pawl.core.episodes import Event
from pawl.core.errors import InputError
from pawl.core.executors import Adapters, Executor, Trainer
from pawl.core.messages import Message, assistant, valid_text
from pawl.core.pairs import Adapter
from pawl.core.progress import Progress, Silent
from pawl.core.record import Json
from pawl.core.tasks import SetName, Task
from pawl.core.users import Memory, MemorySnapshot, PersonalAdapter
from pawl.core.verdicts import Outcome, Verdict
from pawl.harness.trust import program_digest
from pawl.online.traffic import ToolOutcome, TrafficStore
from pawl.project import plans, trust, versions
from pawl.project.config import CONFIG, Config, read_toml
from pawl.project.project import Project, StrPath
from pawl.project.results import (
    Answer,
    Evaluation,
    GenerationRow,
    PairSummary,
    Status,
    ToolSharing,
)
from pawl.project.sets import load_set
from pawl.registry.registry import open_registry
from pawl.serving.keys import Key, Keys
from pawl.store.users import Memories, user_store

if TYPE_CHECKING:
    from pawl.erasure.erase import Erased
    from pawl.gate.gate import Gate
    from pawl.online.approval import Pending
    from pawl.online.canaries import CanaryReport
    from pawl.online.log_import import Imported
    from pawl.online.monitoring import TrafficReport
    from pawl.online.recorder import Recorder
    from pawl.personal.status import PersonalStatus
    from pawl.pipeline.calibrate import Calibrated, Labeller
    from pawl.pipeline.diagnose import SignalGap
    from pawl.project.contracts import ContractState
    from pawl.project.lineage import Audit
    from pawl.project.runtime import Runtime
    from pawl.registry.pull import Pulled
    from pawl.registry.registry import Published
    from pawl.report.tracing import Trace
    from pawl.serving.chat import Chat
    from pawl.serving.service import Service

# Said before anything heavy is imported or read, which can take many seconds.
_STARTING = "Reading the tasks and loading the model."


def optional_path(file: StrPath | None) -> Path | None:
    return None if file is None else Path(file)


class Workspace:
    """A workspace: the folder that `init` makes, with a method for nearly every command.

    A parameter means what the command's flag of the same name does. A `ref` is `"live"`, `"g0"`,
    `"g1"` and so on, or the start of a digest. A verdict is returned, and never raised. Nothing is
    printed or asked. Use a workspace from one thread at a time.
    """

    # Opening and closing

    def __init__(
        self,
        path: StrPath = ".",
        *,
        progress: Progress | None = None,
        executor: Executor | None = None,
        trainer: Callable[[Adapters], Trainer] | None = None,
    ) -> None:
        """Opens the workspace at `path`. No model is loaded before a method needs one.

        `progress` receives the messages that the commands print. `executor` runs the pairs on the
        live pair's base, in place of the embedded engine. `trainer` is called with the store of
        adapters, and returns a `Trainer`. Neither is stored, so give them each time.
        """
        self._project = project = Project(path, progress)
        self.path, self._progress = project.root, project.progress
        self._store, self._pairs, self._folder = project.store, project.pairs, project.folder
        self._executor, self._trainer = executor, trainer
        self._custom_base = ""
        if executor or trainer:
            self._custom_base = self._pairs.get(self.resolve("live")).base

    @classmethod
    def init(
        cls,
        path: StrPath,
        data: StrPath | None = None,
        *,
        env: str | None = None,
        app: str | None = None,
        app_command: str | None = None,
        prompts: StrPath | None = None,
        app_files: Sequence[StrPath] = (),
        draw: int | None = None,
        input: str | None = None,
        target: str | None = None,
        sealed: StrPath | None = None,
        prompt: StrPath | None = None,
        tools: StrPath | None = None,
        schema: StrPath | None = None,
        adapter: StrPath | None = None,
        checker: str | None = None,
        teach: int | None = None,
        specialist: str = "default",
        description: str = "",
        max_tokens: int | None = None,
        base: StrPath | None = None,
        endpoint: str | None = None,
        model: str | None = None,
        key_env: str | None = None,
        seed: int = 0,
        progress: Progress | None = None,
        executor: Executor | None = None,
        trainer: Callable[[Adapters], Trainer] | None = None,
        variables: Sequence[str] = (),
    ) -> Self:
        """Makes a workspace whose `g0` is the given prompt, tools, and adapter or endpoint.

        Its tasks are read from `data`, or `draw` of them are drawn from `env`, as `FILE.py:NAME`.
        Beside `env`, `data` holds transcripts to learn from.
        With `app`, as `FILE.py:NAME`, or `app_command`, the pair is your own application.
        With an `executor` and no `base`, no model is downloaded.
        `variables` are columns that `prompt` does not name, and that a later template may.
        """
        from pawl.project import init
        from pawl.tasks.readers.task_files import gc_paused

        given = init.InitOptions(
            data=optional_path(data),
            env=env,
            draw=draw,
            input=input,
            target=target,
            sealed=optional_path(sealed),
            prompt=optional_path(prompt),
            tools=optional_path(tools),
            schema=optional_path(schema),
            adapter=optional_path(adapter),
            checker=checker,
            teach=teach,
            specialist=specialist,
            description=description,
            max_tokens=max_tokens,
            base=None if base is None else str(base),
            endpoint=endpoint,
            model=model,
            key_env=key_env,
            seed=seed,
            executor=executor,
            app=app,
            app_command=app_command,
            prompts=optional_path(prompts),
            app_files=tuple(map(Path, app_files)),
            variables=tuple(variables),
        )
        with gc_paused():
            init.create(Path(path), given, progress or Silent())
        return cls(path, progress=progress, executor=executor, trainer=trainer)

    def close(self) -> None:
        """Frees the model, stops the tools and closes the store, as the end of `with` does."""
        if "_runtime" in self.__dict__:
            self._runtime.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Tasks

    def add_tasks(
        self,
        file: StrPath | None = None,
        *,
        draw: int | None = None,
        source: Literal["split", "file", "correction"] = "split",
        input: str | None = None,
        target: str | None = None,
        teach: int | None = None,
        specialist: str | None = None,
        unchecked: bool = False,
        description: str = "",
        prompt: StrPath | None = None,
        tools: StrPath | None = None,
        schema: StrPath | None = None,
        checker: str | None = None,
        max_tokens: int | None = None,
    ) -> dict[SetName, int]:
        """Adds tasks, and returns how many joined each set. Known tasks never move.

        They come from `file`, or `draw` of them from the environment. With the source `file` all
        are sealed, and with `correction` they are marked as answers that a person put right.
        In an environment's workspace `file` holds transcripts, and all go to practice.
        `unchecked` tasks are inputs alone, and all go to practice. A `specialist` that is new is
        made as `init` makes one, from `description` and the arguments after it.
        """
        from pawl.project.init import InitOptions
        from pawl.project.tasks import add_tasks

        given = InitOptions(
            specialist=specialist or "",
            data=optional_path(file),
            draw=draw,
            input=input,
            target=target,
            prompt=optional_path(prompt),
            tools=optional_path(tools),
            schema=optional_path(schema),
            checker=checker,
            teach=teach,
            description=description,
            max_tokens=max_tokens,
        )
        with self._store.writer("tasks add"):
            return add_tasks(self._runtime, self._folder, specialist, given, source, unchecked)

    def write_regression(self) -> tuple[Path, int]:
        """Writes the contract's regression file. Returns it, and the number of its tasks."""
        from pawl.pipeline.regression import write_regression

        return write_regression(self._store, self.path, self._progress)

    def open_sealed(self, count: int | None, *, reason: str) -> list[Task]:
        """Returns `count` random sealed tasks, or all. The gate never reads them again."""
        from pawl.project.tasks import open_sealed

        with self._store.writer("tasks open"):
            return open_sealed(self._store, count, reason)

    def correct(self, task: str, answer: str | Message, *, also: bool = False) -> SetName:
        """Makes `answer` the reference of the practice or dev task with this id.

        With `also` it is one more right answer. Returns the task's set.
        """
        from pawl.project.tasks import correct

        given = assistant(valid_text(answer).strip()) if isinstance(answer, str) else answer
        with self._store.writer("correcting a task"):
            return correct(self._runtime, task, given, also=also)

    def undo_correction(self, task: str) -> SetName:
        """Gives the task with this id back the references that it came with. Returns its set."""
        from pawl.project.tasks import undo_correction

        with self._store.writer("undoing a correction"):
            return undo_correction(self._store, task)

    # Reading the workspace

    def status(self) -> Status:
        """Says which pair is live, how many tasks there are, and what is waiting."""
        from pawl.report.status import status

        with closing(TrafficStore(self._store.path)) as traffic:
            return status(self._project, traffic.count_unapproved())

    def log(self) -> list[GenerationRow]:
        """Returns a row for each generation, from `g0`."""
        from pawl.report.generations import log
        from pawl.report.states import PairStates

        return log(self._store, PairStates(self._store))

    def show(self, ref: str = "live") -> PairSummary:
        """Summarises a pair's harness, adapters and verdicts."""
        from pawl.report.status import show

        return show(self._project, ref)

    def diff(self, before: str = "live", after: str | None = None) -> list[str]:
        """Lists what differs between two pairs, or between one and the files in `harness/`."""
        return self._project.diff(before, after)

    def resolve(self, ref: str) -> str:
        """Returns the digest of the pair that `ref` names."""
        return self._project.resolve(ref)

    def get_adapter(self, digest: str) -> Adapter:
        """Returns the adapter that a prompt names, for an executor of your own to load."""
        return self._store.get_adapter(digest)

    def audit(self, ref: str | None = None, *, tasks: int | None = None) -> "Audit":
        """Returns the latest audit that a generation made, of any pair or of `ref`.

        If there is none, or `tasks` is given, a new audit is made on that many practice tasks, of
        `ref` or else the live pair. Only a new audit loads a model.
        """
        from pawl.project.lineage import Audit, last_audit

        pair = None if ref is None else self.resolve(ref)
        if tasks is None and (recorded := last_audit(self._store, pair)):
            return recorded
        from pawl.pipeline.diagnose import audit_now

        found = audit_now(self._runtime, pair or self.resolve("live"), tasks)
        return Audit(generation=None, found=found)

    def why(self, ref: str = "live") -> "Trace":
        """Traces a pair to its history, changes, training examples and verdict."""
        from pawl.report.tracing import trace

        return trace(self._store, self._pairs, self.resolve(ref))

    def episodes(self, ref: str | None = None, *, passed: bool = False) -> Iterator[Json]:
        """Yields the loop's rollouts on practice tasks, by any pair or `ref`, oldest first.

        `passed` keeps only the successes that the audit did not flag. Each has the digests
        `episode`, `pair`, `task` and `executor`; its `generation`, `specialist`, `route`, `seed`
        and `origin` (`given`, or how the loop made the task); its `messages`, `variables` and
        `tools`; the outcome in `ending`, `score`, `scored_by`, `passed` and `flag`; whether it was
        `selected` for training or played by the `teacher`; its `steps` and `events`; and the
        format's `version`.
        """
        from pawl.report.episodes import export_episodes

        return export_episodes(
            self._store, None if ref is None else self.resolve(ref), passed=passed
        )

    def verify(self) -> list[str]:
        """Lists what is wrong with the store or with a verdict."""
        from pawl.gate.verify import verify_verdicts

        return self._store.verify() or verify_verdicts(self._store)

    # Running a pair

    def ask(
        self,
        text: str,
        ref: str = "live",
        *,
        seed: int = 0,
        user: str | None = None,
        specialist: str = "",
        variables: Mapping[str, str] | None = None,
    ) -> Answer:
        """Sends one message to a pair, as the first turn of `chat`, with its `variables`."""
        with self.chat(ref, seed=seed, user=user, specialist=specialist) as chat:
            return chat.say(text, variables)

    def chat(
        self,
        ref: str = "live",
        *,
        seed: int = 0,
        user: str | None = None,
        watch: Callable[[Event], None] | None = None,
        specialist: str = "",
    ) -> "Chat":
        """Opens a conversation with a pair. With no `user`, nothing is remembered.

        `watch` is called with each event as it happens. `specialist` answers every turn. With none,
        the router chooses for each.
        """
        from pawl.serving.chat import Chat

        return Chat(self._runtime, self.resolve(ref), user, seed, watch, specialist)

    def eval(
        self,
        data: StrPath | None = None,
        ref: str = "live",
        *,
        input: str | None = None,
        target: str | None = None,
        tasks: int | None = None,
        repeats: int = 1,
        replay: bool = False,
        memory: StrPath | None = None,
        specialist: str = "",
        ray: str | None = None,
    ) -> Evaluation:
        """Scores a pair on a file, read as at `init`, or on fresh tasks from the environment.

        `tasks` is how many. `replay` runs a log's turns whole, on its recorded results. Every
        episode starts from the snapshot in the file `memory`, or with nothing remembered. `ray`
        is as for `improve`. With `specialist`, that specialist answers every task.
        """
        from pawl.pipeline.evaluate import evaluate, fresh_tasks
        from pawl.project.memory import read_snapshot
        from pawl.rollout.episode import whole_turns

        pair = self.resolve(ref)
        if tasks is not None and tasks < 1:
            raise InputError(f"{tasks} tasks cannot be run", mend="Give 1 or more.")
        snapshot = None if memory is None else read_snapshot(Path(memory))
        self._pairs.harness(pair).named(specialist)
        if data is None:
            found = fresh_tasks(self._runtime, tasks)
        else:
            found = self._read(data, input, target, specialist)
        if replay and not (found := whole_turns(found)):
            mend = "Replay needs conversations that end in an answer in words."
            raise InputError("there is no turn to replay", file=data, mend=mend)
        with self._on(ray) as runtime:
            return evaluate(runtime.for_gate(), pair, found[:tasks], repeats, snapshot, specialist)

    def gap(
        self, ref: str = "live", *, data: StrPath | None = None, tasks: int = 100, tries: int = 4
    ) -> list["SignalGap"]:
        """Measures each self-check's generation-verification gap, on dev or on a file."""
        from pawl.pipeline.diagnose import gaps

        pair = self.resolve(ref)
        given = None if data is None else self._read(data, None, None)
        return gaps(self._runtime, pair, given, tasks, tries)

    # Making candidates

    def improve(
        self,
        generations: int = 1,
        *,
        budget: str | float | None = None,
        tokens: str | int | None = None,
        checks: str | int | None = None,
        skip: str | Iterable[str] = (),
        restart: bool = False,
        specialist: str = "",
        ray: str | None = None,
        pasteable: bool = False,
    ) -> list[GenerationRow]:
        """Runs more generations and returns their rows of the log.

        After an interruption it finishes the stored plan instead, unless `restart` is set.
        `budget` is a time such as `"20m"`, or seconds, and `tokens` may be given instead. `checks`
        limits the calls of the checker. Each is shared equally among the generations. `skip`
        names stages. `ray` is a Ray cluster's address, or `"local"` to start one. Specialists share
        the budget by their failures, unless one `specialist` is named. With `pasteable`, only the
        text of prompts changes.
        """
        started = time.monotonic()
        asked = plans.run_config(generations, budget, tokens, checks, skip, specialist, pasteable)
        self._progress.note(_STARTING)
        from pawl.online.ingest import ingest_feedback
        from pawl.pipeline.improve import improve
        from pawl.ray.runtime import side_by_side_trainer

        with self._store.writer("improve"), self._on(ray) as runtime:
            done = len(self._store.history.generations()) + 1
            if restart:
                plans.abandon(self._store, self._progress)
            if not plans.unfinished(self._store):
                ingest_feedback(runtime)
            improve(
                runtime, self._folder, asked, started, side_by_side=side_by_side_trainer(runtime)
            )
            return self.log()[done:]

    def commit(
        self,
        *,
        prompt: StrPath | None = None,
        adapter: StrPath | None = None,
        trained_on: StrPath | None = None,
        endpoint: str | None = None,
        model: str | None = None,
        key_env: str | None = None,
    ) -> str:
        """Makes a candidate of the files in `harness/` and the live weights.

        What is given takes their place in the candidate, and the files stay as they are.
        `trained_on` names the adapter's training rows, which the gate searches for sealed tasks.
        """
        from pawl.project.candidates import CandidateSpec, commit_candidate

        given = CandidateSpec(
            optional_path(prompt), optional_path(adapter), endpoint, model, key_env
        )
        if trained_on is not None and adapter is None:
            raise InputError("--trained-on goes with an adapter", mend="Give --adapter DIR.")
        with self._store.writer("commit"):
            if given == CandidateSpec():
                return self._note_if_untrusted(self._folder.commit())
            learnt = [] if trained_on is None else self._read(trained_on, None, None)
            pair = commit_candidate(self._runtime.models, *self._folder.candidate(), given, learnt)
            return self._note_if_untrusted(pair)

    def import_hcp(self, file: StrPath) -> str:
        """Makes a candidate of an HCP file and the live weights. It runs nothing."""
        with self._store.writer("import"):
            return self._note_if_untrusted(self._folder.import_file(Path(file)))

    def trust(
        self,
        ref: str = "live",
        *,
        confirm: Callable[[list[str]], bool] | None = None,
        revoke: bool = False,
    ) -> bool:
        """Lets the pair's functions, servers and hooks run as you, and says whether they now may.

        `confirm` is given what would run, in lines, and may decline.
        """
        harness = self._pairs.harness(self.resolve(ref))
        if program_digest(harness) is None:
            self._progress.note("This pair runs no program and names no server.")
            return True
        if not revoke:
            return trust.ask_and_grant(self._store, harness, confirm)
        with self._store.writer("trust"):
            trust.revoke(self._store, harness)
        return False

    def rebase(
        self, model: StrPath, *, budget: str | float | None = None, restart: bool = False
    ) -> Verdict:
        """Moves the live pair to another base, and gates it. `release` makes it live.

        The harness is carried over, and each adapter is trained anew on its kept examples.

        After an interruption the same call goes on, unless `restart` is set.
        """
        started, seconds = time.monotonic(), plans.parse_budget(budget)
        self._progress.note(_STARTING)
        from pawl.pipeline.rebase import rebase

        with self._store.writer("rebase"):
            return rebase(self._runtime, str(model), seconds, restart, started)

    def export(self, ref: str, folder: StrPath, *, to: str = "peft") -> dict[str, list[str]]:
        """Writes the pair for `peft`, `merged`, `gguf`, `ollama` or `vllm`, to run without Pawl.

        Returns the parts of the harness that this form cannot carry, by specialist.
        """
        from pawl.export.folder import export
        from pawl.report.model_card import model_card

        return export(self._runtime, self.resolve(ref), Path(folder), to, model_card)

    # Gating and releasing

    def gate(
        self,
        ref: str,
        *,
        against: str = "live",
        no_worse_than: float | None = None,
        anyway: bool = False,
        ray: str | None = None,
    ) -> Verdict:
        """Judges a pair on the sealed tasks, which spends some error budget. It releases nothing.

        `no_worse_than` asks only for proof that any loss is smaller than this. `anyway` uses the
        sealed tasks even if dev shows that the pair cannot pass. `ray` is as for `improve`.
        """
        from pawl.gate.gate import NO_CHECK, PERSON
        from pawl.pipeline.gate import open_gate, rivals

        pair, baseline = self.resolve(ref), self.resolve(against)
        with self._store.writer("gate"), self._on(ray) as runtime:
            return open_gate(runtime).judge(
                pair,
                rivals(self._store, self._pairs, pair, baseline),
                margin=no_worse_than,
                futility=NO_CHECK if anyway else PERSON,
            )

    def gate_export(self, folder: StrPath, *, no_worse_than: float | None = None) -> Verdict:
        """Judges an export as its files now are, against the pair that it was made of.

        It must prove a loss under `no_worse_than`, or 0.05. It runs on dev, and spends nothing.
        """
        from pawl.export.gate import gate_export

        with self._store.writer("gate"):
            return gate_export(self._runtime, Path(folder), no_worse_than)

    def release(self, ref: str, *, anyway: bool = False, override: str | None = None) -> Verdict:
        """Judges a pair against the live one, and makes it live if it passes.

        `override` is a person's reason to release it even if the verdict is inconclusive.
        """
        from pawl.pipeline.gate import judge_and_release

        if override is not None and not override.strip():
            raise InputError("an override needs a reason", mend="Say why. It is kept on record.")
        with self._store.writer("release"), self._on():
            pair, live = self.resolve(ref), self.resolve("live")
            verdict = judge_and_release(self._runtime, pair, anyway=anyway, override=override)
            if self.resolve("live") != live:
                self._after_moving_live()
            return verdict

    def approve(self, ref: str, *, confirm: Callable[[str], bool] | None = None) -> Verdict:
        """Records a person's approval of the change from `live`, and then does as `release`.

        No approval is recorded if the gate turns the pair down.
        If the gate has judged this change and that verdict is out of date, judging it again
        spends from the sealed tasks' error budget. `confirm` is told so, and must agree.
        """
        from pawl.gate import releases
        from pawl.online import few_shot
        from pawl.pipeline.gate import judge_for_approval

        with self._store.writer("approve"), self._on():
            pair, live = self.resolve(ref), self.resolve("live")
            if not few_shot.is_fast(self._store, pair, live):
                verdict = judge_for_approval(self._runtime, pair, confirm)
                return self.release(ref) if releases.approve(self._store, verdict) else verdict
            verdict = few_shot.judge(self._runtime, gate := self._gate(), pair, live)
            if releases.approve(self._store, verdict):
                return few_shot.offer(self._runtime, gate, self._folder, pair, live)
            return verdict

    def rollback(self, ref: str | None = None) -> str:
        """Makes the release before this one live again, or `ref` if it has ever been live."""
        with self._store.writer("rollback"):
            pair = versions.rollback(self._store, ref)
            self._after_moving_live()
            return pair

    def baseline(self) -> list[str]:
        """Runs the live and pinned pairs again, on the executor that is here now."""
        with self._store.writer("baseline"), self._on():
            return self._gate().run_baselines(self.resolve("live"))

    def contract(self) -> "ContractState":
        """Returns the contract in force, who changed it, and the edits that wait."""
        from pawl.project import contracts

        return contracts.state(self.path, self._store)

    def accept_contract(self, reason: str = "") -> list[str]:
        """Puts `contract.toml` in force, and returns what changed."""
        from pawl.project import contracts

        with self._store.writer("contract accept"):
            return contracts.accept(self.path, self._store, reason)

    def calibrate(
        self,
        domain: str = "default",
        *,
        cases: StrPath | None = None,
        more: int | None = None,
        label: "Labeller | None" = None,
        fresh: bool = False,
    ) -> "Calibrated":
        """Tries the domain's model judge on all its labelled cases, and records the result.

        `cases` is a file of them. `more` are made from practice and dev tasks: from the references,
        or by `label(request, a, b)`, which returns `"a"`, `"b"`, `"skip"` or `"stop"`. `fresh`
        forgets the cases of earlier calls.
        """
        from pawl.gate.amendments import contract_in_force
        from pawl.online.ingest import ingest_feedback
        from pawl.pipeline.calibrate import calibrate

        with self._store.writer("calibrating a judge"), self._on():
            if not plans.unfinished(self._store):
                ingest_feedback(self._runtime)  # Approved likes are references to calibrate on.
            return calibrate(
                self._runtime,
                contract_in_force(self._store).judges,
                domain,
                file=optional_path(cases),
                more=more,
                label=label,
                fresh=fresh,
            )

    # Keys, traffic and canaries

    def keys(self) -> list[Key]:
        """Lists the server's API keys, without their secrets."""
        return Keys(self._store.path).all()

    def add_key(
        self,
        name: str,
        rights: Collection[str] = ("serve", "feedback"),
        user: str | None = None,
        *,
        trust_users: bool = False,
    ) -> str:
        """Makes an API key and returns it. Only its digest is stored.

        `user` binds it to that user. `trust_users` does as `trust_key`.
        """
        return Keys(self._store.path).add(name, rights, user, trust_users)

    def trust_key(self, name: str) -> Key:
        """Believes the `user` that this key sends, so that each counts as a person of their own."""
        from pawl.online.users import trust_key

        return trust_key(self._store, name)

    def revoke_key(self, name: str) -> Key:
        """Revokes an API key. A running server refuses it from the next request on."""
        return Keys(self._store.path).revoke(name)

    def traffic(self) -> "TrafficReport":
        """Counts the recorded turns and their feedback, with drift and few-shot updates."""
        from pawl.online.monitoring import traffic_report

        with closing(self._recorder()) as recorder:
            return traffic_report(recorder)

    def import_traffic(
        self,
        files: StrPath | Sequence[StrPath],
        *,
        score: str | None = None,
        scale: str | None = None,
        specialist: str | None = None,
        trust_users: bool = False,
        new: bool = False,
    ) -> "Imported":
        """Reads logs, as OpenAI JSON Lines or Langfuse exports, into the recorded turns.

        `score` names the users' rating, and `scale` its worst and best, as in `"1:5"`.
        `trust_users`: the log's user names are distinct people. `new` is as for `feedback`.
        """
        from pawl.online.log_import import import_logs

        paths = [Path(files)] if isinstance(files, str | PathLike) else [*map(Path, files)]
        names = [part.name for part in self._pairs.harness(self.resolve("live")).specialists]
        if specialist not in (None, *names):
            cause = f"there is no specialist {specialist!r}"
            raise InputError(cause, mend=f"There are: {', '.join(names)}.")
        with closing(self._recorder()) as recorder:
            return import_logs(
                self._runtime,
                recorder,
                paths,
                score,
                scale,
                specialist or "",
                trust_users=trust_users,
                new=new,
            )

    def feedback(
        self,
        id: str,
        *,
        score: float | None = None,
        correction: str | Message | None = None,
        outcome: ToolOutcome | None = None,
        comment: str | None = None,
        answer: str | None = None,
        new: bool = False,
    ) -> None:
        """Records feedback on the response or episode with this id, as `POST /v1/feedback` does.

        `new`: the correction is meant to bring a label or a tool that the pair does not have.
        """
        from pawl.online.recorder import checked_feedback, feedback_of
        from pawl.project.corrections import CorrectionCheck

        with closing(self._recorder()) as recorder:
            kept, given = (
                recorder.find(id),
                feedback_of(score, correction, outcome, comment, answer),
            )
            recorder.give(
                kept, checked_feedback(CorrectionCheck(self._runtime), given, kept.turn, new=new)
            )

    def review_feedback(self, limit: int | None = None, *, taken: bool = False) -> "list[Pending]":
        """Lists the turns with feedback that wait for approval, oldest first.

        With `taken`, it lists instead those that became practice or dev tasks with no approval.
        """
        from pawl.online import approval

        if taken:
            return approval.uncleared(self._store)[:limit]
        with closing(self._recorder()) as recorder:
            return approval.review(self._runtime, recorder, limit)

    def approve_feedback(self, ids: str | Collection[str] | None = None) -> int:
        """Lets these turns reach other users' prompts, the weights, git and exports.

        With no `ids`: all that `review_feedback` has listed. Returns how many.
        """
        return self._decide_feedback(ids, "approved")

    def reject_feedback(self, ids: str | Collection[str] | None = None) -> int:
        """Keeps these turns from ever being shared. `ids` is as for `approve_feedback`."""
        return self._decide_feedback(ids, "rejected")

    def canary(self) -> "CanaryReport | None":
        """Reports on the canary or shadow that is running, or else on the last."""
        from pawl.online.canaries import reports

        return next(reversed(reports(self._store)), None)

    def start_canary(
        self, ref: str, *, share: float | None = None, shadow: bool = False
    ) -> Verdict | None:
        """Gives a pair a share of a server's users, if the contract's `[canary]` admits it.

        A shadow answers beside the live pair, unseen, and so needs no verdict.
        """
        from pawl.online.canaries import start

        with self._store.writer("canary start"):
            return start(self._runtime, self.resolve(ref), share, shadow=shadow)

    def stop_canary(self) -> None:
        """Ends the canary or shadow. The live pair stays."""
        from pawl.online.canaries import stop

        with self._store.writer("canary stop"):
            stop(self._store)

    # Users' memory and personal adapters

    def memory(self, user: str | None = None) -> dict[str, MemorySnapshot]:
        """Returns the memories and private tools of one user, or of every user."""
        kept = Memories(self._store.path)
        return {name: kept.get(name) for name in (kept.users() if user is None else [user])}

    def remember(self, user: str, text: str) -> Memory:
        """Adds a memory of a user."""
        from pawl.project.memory import add

        policies = [part.memory for part in self._pairs.harness(self.resolve("live")).specialists]
        policy = next((each for each in policies if each.enabled), policies[0])
        if not policy.enabled:
            self._progress.note(
                "The live pair has memory turned off, so it will not recall this. "
                "`pawl personal train` can still teach it."
            )
        return add(Memories(self._store.path), user, text, policy)

    def delete_memories(self, user: str, names: Sequence[str] | None = None) -> int:
        """Deletes the memories and private tools in `names`, or all of a user's. Says how many."""
        from pawl.erasure.erase import delete_memories

        return delete_memories(self._runtime, user, names)

    def share_tool(self, user: str, name: str, data: StrPath | None = None) -> ToolSharing:
        """Tries a private tool on a file of tasks, or on dev. If it passes, makes a candidate."""
        from pawl.pipeline.share_tool import share

        tasks = load_set(self._store, "dev") if data is None else self._read(data, None, None)
        with self._store.writer("tools share"):
            return share(self._runtime, user, name, tasks)

    def personal(self) -> list["PersonalStatus"]:
        """Lists the users who have an adapter of their own."""
        from pawl.online.users import corrections_of
        from pawl.personal.status import list_adapters

        return list_adapters(self._runtime, lambda user: corrections_of(self._store, user))

    def train_personal(
        self,
        user: str,
        *,
        corrections: StrPath | None = None,
        specialist: str = "",
        budget: str | float | None = None,
    ) -> PersonalAdapter:
        """Trains a user's memories and corrections into an adapter, kept if it passes.

        For that user alone it then replaces the adapter of `specialist`, by default the first.
        `corrections` is a file of further ones, read as at `init`. `budget` limits the training.
        """
        from pawl.erasure.erase import TRAINING
        from pawl.online.users import corrections_of
        from pawl.personal.training import consolidate

        seconds = plans.parse_budget(budget)
        if not self._runtime.models.can_train:
            mend = (
                "Their memories are recalled into the prompt there, if the harness has memory on."
            )
            raise InputError("an endpoint cannot be sent a personal adapter", mend=mend)
        self._pairs.harness(self.resolve("live")).named(specialist)
        given = [] if corrections is None else self._read(corrections, None, None, specialist)
        with self._store.writer(TRAINING):
            recorded = corrections_of(self._runtime.store, user)
            return consolidate(self._runtime, user, specialist, recorded, given, seconds)

    def refresh_personal(self) -> dict[str, Outcome]:
        """Retrains each personal adapter that is inactive or has more to learn.

        Gives the verdicts, by user. One who has nothing left to learn is passed over, with a note.
        """
        verdicts = {}
        for each in (each for each in self.personal() if each.unlearnt or not each.answers):
            try:
                verdicts[each.user] = self.train_personal(each.user).verdict
            except InputError as error:
                self._progress.note(f"{each.user}: {error.cause}")
        return verdicts

    def remove_personal(self, user: str) -> bool:
        """Removes the user's adapter and its training rows. Their memories stay."""
        from pawl.personal.removal import remove_adapter

        return remove_adapter(self._runtime, user_store(self._store.path, user))

    def forget(self, user: str, *, weights: bool = False) -> "Erased":
        """Removes a user's memory, adapter, keys, traffic and tasks, and all made from those.

        `weights` also removes the shared adapters that were trained on their tasks.
        """
        from pawl.erasure.erase import forget_user

        return forget_user(self._runtime, user, with_weights=weights)

    def erase(
        self,
        text: str | Sequence[str] = (),
        *,
        data: StrPath | None = None,
        weights: bool = False,
        confirm: Callable[[int], bool] | None = None,
    ) -> "Erased":
        """Removes each `text` everywhere, and the tasks that contain one or are in `data`.

        `weights` also removes the adapters that were trained on any task ever erased. `confirm` is
        told how many tasks would go, and may decline.
        """
        from pawl.erasure.erase import erase
        from pawl.project.transcripts import transcript_ids

        phrases = [text] if isinstance(text, str) else list(text)
        if not (phrases or data or weights):
            raise InputError("there is nothing to erase", mend="Give --text TEXT or --data FILE.")
        named = set() if data is None else transcript_ids(self._store, Path(data))
        if data is not None and not named:
            named = {task.id for task in self._read(data, None, None)}
        return erase(
            self._runtime, lambda t: t.id in named, phrases, with_weights=weights, confirm=confirm
        )

    # Registries

    def publish(
        self,
        specialist: str = "",
        registry: StrPath | None = None,
        *,
        owner: str,
        licence: str,
        ref: str = "live",
        name: str = "",
        description: str = "",
        with_tools: bool = False,
        allow_personal_data: bool = False,
    ) -> "Published":
        """Publishes one specialist of a pair as the next version of `name`, by default its own."""
        from pawl.registry.publish import PublishOptions, package

        where = open_registry(registry)
        offer = PublishOptions(
            specialist, name, owner, licence, description, with_tools, allow_personal_data
        )
        return where.publish(*package(self._runtime, self.resolve(ref), offer))

    def pull(
        self,
        source: str,
        registry: StrPath | None = None,
        *,
        name: str = "",
        data: StrPath | None = None,
        sealed: StrPath | None = None,
        input: str | None = None,
        target: str | None = None,
        checker: str | None = None,
        prompt: StrPath | None = None,
        description: str = "",
        allow_code: bool = False,
    ) -> "Pulled":
        """Makes a candidate of the live pair and a specialist from elsewhere, for `release`.

        `source` is `NAME`, `NAME@VERSION` or `NAME@DIGEST`, or `OWNER/REPOSITORY` on the Hugging
        Face Hub. `data` holds this workspace's own tasks for it, on which the gate judges it.
        All those in `sealed` are sealed.
        """
        from pawl.project.init import InitOptions
        from pawl.registry.pull import pull

        given = InitOptions(
            data=optional_path(data),
            sealed=optional_path(sealed),
            input=input,
            target=target,
            prompt=optional_path(prompt),
            checker=checker,
            specialist=name,
            description=description,
        )
        return pull(self._runtime, source, registry, given, allow_code=allow_code)

    @staticmethod
    def published(
        registry: StrPath | None = None, name: str = "", *, progress: Progress | None = None
    ) -> list["Published"]:
        """Lists every version of every specialist, or of one. It needs no workspace."""
        note = (progress or Silent()).note
        return open_registry(registry).listed(name, lambda error: note(error.cause))

    @staticmethod
    def unpublish(ref: str, registry: StrPath | None = None, *, every: bool = False) -> list[str]:
        """Removes `NAME@VERSION`, or `every` version of `NAME`. It needs no workspace."""
        return open_registry(registry).remove(ref, every=every)

    # Shared by the methods above

    def _note_if_untrusted(self, pair: str) -> str:
        if trust.awaits_trust(self._store, self._pairs.harness(pair)):
            self._progress.note(
                "It would run a program, or reach a server, that you have not trusted. "
                f"`pawl trust {short(pair)}` shows what, and asks."
            )
        return pair

    @cached_property
    def _runtime(self) -> "Runtime":
        from pawl.project.models import CustomBackend, Models
        from pawl.project.runtime import Runtime

        models = Models(self.path, self._store, self._pairs, self._progress)
        if self._custom_base:
            models.use_backend(CustomBackend(self._executor, self._trainer), self._custom_base)
        return Runtime(models)

    @contextmanager
    def _on(self, ray: str | None = None) -> Iterator["Runtime"]:
        """Yields one command's runtime: on the Ray cluster at this address, or the local one."""
        if ray is not None and self._custom_base:
            mend = "Leave out ray=, or open the workspace without executor= and trainer=."
            raise InputError("your own executor or trainer cannot be sent to Ray", mend=mend)
        from pawl.ray.runtime import on_cluster

        with self._runtime.models.counting(), on_cluster(self._runtime, ray) as runtime:
            yield runtime

    def _read(
        self, file: StrPath, input: str | None, target: str | None, specialist: str = ""
    ) -> list[Task]:
        from pawl.project.intake import read_for_specialist

        return read_for_specialist(self._runtime, Path(file), input, target, specialist)

    def _after_moving_live(self) -> None:
        plans.abandon(self._store, self._progress)
        self._folder.follow_live()

    def _gate(self) -> "Gate":
        from pawl.pipeline.gate import open_gate

        return open_gate(self._runtime)

    def _service(self) -> "Service":
        """Starts the service that runs many turns at once on the live pair, and follows it.

        Meanwhile, open the workspace a second time for anything else that runs the model.
        """
        from pawl.serving.service import Service

        return Service(self._runtime)

    def _decide_feedback(
        self, ids: str | Collection[str] | None, decision: Literal["approved", "rejected"]
    ) -> int:
        from pawl.online.approval import decide

        with closing(self._recorder()) as recorder:
            return decide(recorder.traffic, [ids] if isinstance(ids, str) else ids, decision)

    def _recorder(self) -> "Recorder":
        from pawl.online.recorder import Recorder

        return Recorder(self._store, read_toml(self.path / CONFIG, Config))
