"""Runs a harness's hooks: shell commands that read an event as JSON, and may block it.

The last functions find the programs that a command lacks, and tell its crash from its refusal.

Exit code 2 blocks, with standard error as the reason. Code 0 allows, unless the output is JSON with
`"decision": "block"`, a `permissionDecision` of `deny` or `ask`, or `"continue": false`. Its
`additionalContext` is shown to the model. Any other code is an outage.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import dropwhile, groupby, takewhile
from pathlib import Path
from string import Template
from typing import IO

from pawl.agent.tools.toolbox import HookDecision
from pawl.agent.tools.variables import Variables
from pawl.core.errors import OutageError
from pawl.core.harness import Hook, HookEvent
from pawl.core.messages import Call
from pawl.core.record import Json
from pawl.harness.hcp.equipment import shell_words
from pawl.sandbox.supervisor import SupervisedProcess

_SEPARATOR = re.compile(r"[;&|()]+")
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|env|exec|if|then|else|elif|while|until|do|!|\{", re.DOTALL)
_UNCLEAR = re.compile(r"case|function|alias|export|\[\[|PATH=.*|.*\$|.*`.*|\(\(.*", re.DOTALL)
_INTERPRETER = re.compile(r"python[\d.]*|sh|bash|dash|zsh|node|ruby|perl|php|source|\.")
_PLAIN_OPTIONS = {"-u", "-B", "-I", "-S", "-x"}
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|sh|bash|js|mjs|cjs|ts|rb|pl)")
_RUNNERS = {"uv", "uvx", "npx", "poetry", "pipenv", "deno", "bun", "tsx", "timeout", "nice"}
_BUILT_IN = """: . [ [[ } break case command continue done echo esac eval exit export false fi for
    kill local printf pwd read return set shift source test trap true type umask unset wait"""
_CRASH = re.compile(
    r"""^(?:
        \S*python[\d.]*:\ can't\ open\ file
        | Traceback\ \(most\ recent\ call\ last\):
        | usage:\ (?s:.*)\n\S+:\ error:\s
        | \S+:\ (?:line\ )?\d+:\ .*(?:
            [Ss]yntax\ error | unexpected | not\ found | [Cc]an(?:not|'t)\ (?:open|cd)
            | No\ such\ file | Bad\ substitution | parameter\ not\ set | Illegal
        )
        | \S*sh:\ -c:\ line\ \d+:
        | (?:[ef]?grep|[gm]?awk|jq|sed|ls|diff|cmp|sort|make):\s
        | Can't\ (?:open\ perl\ script|locate)\s
        | error:\ Failed\ to\ spawn
    )""",
    re.MULTILINE | re.VERBOSE,
)

AT_ONCE = 8
MAX_OUTPUT = 65_536
"""Bytes that a hook may print. More lets nothing through."""
BLOCKS = 2
"""The exit code that blocks."""

_DECIDING = {"decision", "permissionDecision", "hookSpecificOutput", "continue"}
_TEXT = {
    "UserPromptSubmit": "prompt",
    "PostToolUse": "tool_response",
    "Stop": "last_assistant_message",
}


class HookRunner:
    """Runs hooks on a pool of threads, each in a supervised process."""

    def __init__(self, hooks: Sequence[Hook], variables: Variables, cwd: Path) -> None:
        self._hooks = [(hook, variables.expand_own(hook.command)) for hook in hooks]
        self._env, self._hide, self._cwd = variables.for_processes(), variables.hide, cwd
        self._threads = ThreadPoolExecutor(AT_ONCE, "pawl-hook")
        self._running: set[SupervisedProcess] = set()
        self._lock, self._closed = threading.Lock(), False

    def start(self, event: HookEvent, call: Call | None, text: str) -> Future[HookDecision] | None:
        """Starts the hooks that listen for this event, or returns None if there are none."""
        hooks = [
            (hook, command)
            for hook, command in self._hooks
            if hook.event == event and (call is None or hook.hears(call.name))
        ]
        if not hooks:
            return None
        payload: Json = {"hook_event_name": event}
        payload |= {"tool_name": call.name, "tool_input": call.arguments} if call else {}
        payload |= {_TEXT[event]: text} if event in _TEXT else {}
        return self._threads.submit(self._run_each, hooks, json.dumps(payload).encode())

    def faults(self) -> list[str]:
        """Lists the hooks that cannot run. The gate may never meet the event that would show it."""
        return [
            f"the hook {hook.event}.{hook.name} runs {self._hide(name)}, which is not there"
            for hook, command in self._hooks
            for name in missing_from(command, self._cwd, self._env)
        ]

    def words(self) -> list[str]:
        """Returns the words of all the commands, with their variables filled in."""
        words = (word for _, command in self._hooks for word in shell_words(command))
        return [Template(word).safe_substitute(self._env) for word in words]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._running:
                process.terminate()
        self._threads.shutdown(cancel_futures=True)

    def _run_each(self, hooks: list[tuple[Hook, str]], payload: bytes) -> HookDecision:
        added = []
        for hook, command in hooks:
            if (decision := self._run_hook(hook, command, payload)).blocked:
                return HookDecision(True, decision.text or f"Blocked by the hook {hook.name}.")
            added.append(decision.text)
        return HookDecision(text="\n".join(filter(None, added)))

    def _run_hook(self, hook: Hook, command: str, payload: bytes) -> HookDecision:
        """Runs one hook. Its failure is an outage: nothing gets through, and nothing is scored."""
        title = f"the hook {hook.event}.{hook.name}"
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            try:
                code = self._run(command, payload, hook.timeout, out, errors)
            except subprocess.TimeoutExpired:
                raise OutageError(f"{title} gave no answer within {hook.timeout:g} s") from None
            except (OSError, ValueError) as error:
                raise OutageError(self._hide(f"{title} did not start: {error}")) from None
            said, stderr = _text(out), self._hide(_text(errors))
            if out.read(1):  # Its decision may stand in what is not read.
                raise OutageError(f"{title} printed more than {MAX_OUTPUT:,} bytes")
        if code not in (0, BLOCKS) or (code == BLOCKS and is_crash(stderr)):
            raise OutageError(f"{title} ended with code {code}. {stderr[-300:]}".strip())
        return HookDecision(True, stderr) if code else _parse_decision(said, hook.event)

    def _run(
        self, command: str, payload: bytes, seconds: float, out: IO[bytes], errors: IO[bytes]
    ) -> int:
        with self._lock:
            if self._closed:
                raise OSError("the toolbox is closed")
            process = SupervisedProcess(
                ["sh", "-c", command],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=errors,
                cwd=self._cwd,
                env=self._env,
            )
            self._running.add(process)
        with process:
            try:
                process.communicate(payload, seconds)
            finally:
                process.terminate()
                with self._lock:
                    self._running.discard(process)
        return process.returncode


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_OUTPUT).decode(errors="replace").strip()


def _parse_decision(said: str, event: HookEvent) -> HookDecision:
    if (answer := _json_object(said)) is None and (answer := _decision_among(said)) is None:
        return HookDecision(text=said if event == "UserPromptSubmit" else "")
    if isinstance(inner := answer.get("hookSpecificOutput"), dict):
        answer |= inner
    # There is no person here to ask.
    decisions = {str(answer.get(key)).lower() for key in ("decision", "permissionDecision")}
    # After a Stop hook nothing is left to stop, and to block would make the model go on.
    if decisions & {"block", "deny", "ask"} or (
        answer.get("continue") is False and event != "Stop"
    ):
        reasons = (answer.get(key) for key in ("reason", "permissionDecisionReason", "stopReason"))
        return HookDecision(True, str(next(filter(None, reasons), "")))
    return HookDecision(text=str(answer.get("additionalContext") or ""))


def _decision_among(said: str) -> Json | None:
    """Finds a decision on a line of its own, beside other output such as a debugging print."""
    found = filter(None, map(_json_object, reversed(said.splitlines())))
    return next((answer for answer in found if answer.keys() & _DECIDING), None)


def _json_object(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def is_crash(stderr: str) -> bool:
    """Whether exit code 2 came from a shell or a program that failed, which also use that code."""
    return _CRASH.search(stderr) is not None


def missing_from(command: str, cwd: Path, env: Mapping[str, str]) -> Iterator[str]:
    """Yields the programs and scripts that the command would run from `cwd`, but that are absent.

    Nothing is run. What only the shell can work out, such as a here-document, is passed over.
    """
    for words in _simple_commands(command, env):
        program, *arguments = words
        if program == "cd" and arguments:
            cwd /= arguments[0]
        elif program not in _BUILT_IN.split():
            named = str(cwd / program) if "/" in program else program
            if shutil.which(named, path=env.get("PATH")) is None:
                yield program
        scripts: list[str] = []
        if _INTERPRETER.fullmatch(Path(program).name or program):
            scripts = list(dropwhile(_PLAIN_OPTIONS.__contains__, arguments))[:1]
        elif Path(program).name in _RUNNERS:
            scripts = list(filter(_SCRIPT.fullmatch, arguments))[:1]
        for script in scripts:
            if not script.startswith(("-", "<", ">")) and not os.path.lexists(cwd / script):
                yield script


def _simple_commands(command: str, env: Mapping[str, str]) -> Iterator[list[str]]:
    """Yields each program of the first line with its arguments, up to one that is unclear."""
    line = shell_words(command.strip().partition("\n")[0])
    # From these on, a word that stands like a program's name need not be one.
    line = list(takewhile(lambda word: not _UNCLEAR.fullmatch(word), line))
    if re.search(r"\w\s*\(\s*\)\s*[{(]", command):
        return  # It defines a function.
    for is_separator, group in groupby(line, lambda word: bool(_SEPARATOR.fullmatch(word))):
        words = [] if is_separator else list(dropwhile(_BEFORE_A_PROGRAM.fullmatch, group))
        words = [os.path.expanduser(Template(w).safe_substitute(env)) for w in words]  # noqa: PTH111
        if not words:
            continue
        is_plain = re.fullmatch(r"[\w./ @+:\[}][\w./ @+:\[-]*", words[0])
        if not is_plain:
            return
        known = next((n for n, word in enumerate(words) if re.search(r"[$`*?]", word)), len(words))
        if words[0] == "cd" and known < 2:
            return
        yield words[:known]
        if words[0] in (".", "source"):  # That may change PATH.
            return
