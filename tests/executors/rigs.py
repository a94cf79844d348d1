"""Executors of every kind, on the same weights."""

import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from unittest import mock

import pytest
import torch
from safetensors.torch import save, save_file

from pawl.atomic import create_atomic
from pawl.backends.servers.executor import open_server
from pawl.backends.settings import ServerSettings
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.core.pairs import Adapter
from pawl.engine import gguf_writer, peft_layout
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.weights import tensors_in
from tests import families, templates

needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")
needs_ollama = pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def random_adapter(base, seed, strength=0.5):
    """On every linear layer, with an rsLoRA scale, which servers get wrong unless it is folded."""
    random, tensors, layers = torch.Generator().manual_seed(seed), {}, []
    for name, weight in tensors_in(base / "model.safetensors"):
        if weight.dim() == 2 and re.search(r"\.layers\.(?!.*router).*weight$", name):
            layers.append(layer := name.removesuffix(".weight"))
            a, b = (torch.randn(n, 4, generator=random) for n in reversed(weight.shape))
            tensors[peft_layout.tensor_key(layer, "A")] = a.T.contiguous() / len(a) ** 0.5
            tensors[peft_layout.tensor_key(layer, "B")] = b * weight.float().std() * strength
    config = peft_layout.plain_config(layers, 4, transposed=False) | {"use_rslora": True}
    return Adapter(config, save(tensors))


def family_base(folder, family, template):
    """A family's tiny model with its chat template. It writes ASCII, since servers want UTF-8."""
    words = templates.tokenizer(template)
    file = families.save(folder, family, words) / "model.safetensors"
    tensors = dict(tensors_in(file))
    head = next(k for end in ("lm_head", "embed_tokens") for k in tensors if f"{end}.weight" in k)
    tensors[head][[n for n in range(len(words)) if not words.decode([n]).isascii()]] = 0
    save_file(tensors, file, metadata={"format": "pt"})
    return templates.save_tokenizer(template, folder)


def asked(workspace, text, ref):
    """Asks a pair, and returns its message with the prompt and the step that the engine had."""
    prompts, steps, submit, advance = [], [], Engine.submit, Engine.advance

    def noting(engine):
        finished = advance(engine)
        steps.extend(step for _, step in finished)
        return finished

    with (
        mock.patch.object(Engine, "submit", lambda e, p: prompts.append(p) or submit(e, p)),
        mock.patch.object(Engine, "advance", noting),
    ):
        return workspace.ask(text, ref).message, prompts[0], steps[0]


def served(base, adapters, folder, **settings):
    files = locate(str(base))
    return open_server(
        ServerSettings(**settings),
        files,
        adapters,
        folder=folder,
        gguf=lambda: gguf_of(files.folder, folder),
        identify=lambda description, reading: description.engine,
    )


def gguf_of(base, folder):
    return create_atomic(folder / "base.gguf", lambda file: gguf_writer.write_base(base, file))


def prompt(text="tell me about the weather", *, most=12, temperature=0, **fields):
    return Prompt((user(text),), Sampling(temperature=temperature, max_tokens=most), **fields)


def run(executor, *prompts):
    tickets, steps = [executor.submit(each) for each in prompts], {}
    while len(steps) < len(tickets):
        steps.update(executor.advance())
    if faults := [step for step in steps.values() if isinstance(step, Exception)]:
        raise faults[0]
    return [steps[ticket] for ticket in tickets]


def agree(step, engines):
    """Token for token, up to a place where the engine's best two all but tie."""
    for place, (ours, theirs) in enumerate(zip(step.token_ids, engines.token_ids, strict=False)):
        if ours != theirs:
            return engines.rivals[place] > 0.98 * math.exp(engines.logprobs[place])
    return (step.token_ids, step.text, step.finish) == (
        engines.token_ids,
        engines.text,
        engines.finish,
    )


class Started:
    """A server that a person has started, as opposed to Pawl."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self._process = f"http://127.0.0.1:{self.port}", None

    def start(self, *words):
        self.stop()
        self._process = subprocess.Popen(
            [*map(str, words), "--port", str(self.port), "-t", "1"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(1200):
            assert self._process.poll() is None
            try:
                return DIRECT.open(f"{self.url}/health").close()
            except OSError:
                time.sleep(0.05)
        raise TimeoutError

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()


def post(url, body):
    with DIRECT.open(urllib.request.Request(url, json.dumps(body).encode()), timeout=600) as answer:
        return json.load(answer)


class Ollama:
    """A real Ollama on loopback, with a home of its own and its cloud off. It pulls nothing."""

    def __init__(self, home):
        self._env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
        home.mkdir(exist_ok=True)
        with (log := home / "log").open("w") as output:
            self._process = subprocess.Popen(
                ["ollama", "serve"],
                env=self._env | {"OLLAMA_HOST": "127.0.0.1:0"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        for _ in range(1200):
            if found := re.search(r"Listening on (\S+) \(version (\S+)\)", log.read_text()):
                self._env["OLLAMA_HOST"], self.version = found.groups()
                return
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.05)
        self.close()
        raise TimeoutError

    def create(self, modelfile):
        words = ["ollama", "create", "pair", "-f", modelfile]
        done = subprocess.run(words, env=self._env, capture_output=True, text=True, check=False)
        assert not done.returncode, done.stderr

    def chat(self, messages, options=(), **fields):
        body = {"model": "pair", "messages": messages, "stream": False} | fields
        body["options"] = {"num_thread": 1} | dict(options)
        return post(f"http://{self._env['OLLAMA_HOST']}/api/chat", body)

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)  # With the runners that it started.
        self._process.wait()
