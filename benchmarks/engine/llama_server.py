"""llama.cpp's server, on loopback, with the adapter merged: its fastest form."""

import json
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.engine.workloads import Generate, Setup
from pawl.engine import gguf_writer
from pawl.engine.chat import ChatTokenizer
from pawl.engine.peft_layout import read_adapter

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class LlamaServer:
    def __init__(self, setup: Setup, *, dtype: str, slots: int, unified: bool = False) -> None:
        if not (file := setup.scratch / f"{dtype}.gguf").exists():
            adapter = setup.adapters[0] and read_adapter(setup.adapters[0])
            gguf_writer.write_base(setup.base, file, "float16", merge=adapter)
            if dtype != "float16":
                halves = file.rename(setup.scratch / "unquantised.gguf")
                command = ["llama-quantize", halves, file, dtype]
                subprocess.run(command, check=True, capture_output=True)
        # The server answers 500 to a reply that is not UTF-8, which a stray byte token makes it.
        chat = ChatTokenizer(setup.base, 0)
        self._banned = [
            [n, False] for n in range(len(chat.tokenizer)) if "\ufffd" in chat.text([n])
        ]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._address, self._slots = f"http://127.0.0.1:{port}", slots
        options = f"--host 127.0.0.1 --port {port} -t {setup.threads} -np {slots} -c {1024 * slots}"
        sharing = ["--kv-unified", "--no-cache-idle-slots"] if unified else []
        self._process = subprocess.Popen(
            ["llama-server", "-m", str(file), *options.split(), *sharing],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(600):
            try:
                self._ask("/health")
                return
            except OSError:
                time.sleep(0.1)
        self.close()
        raise RuntimeError("llama-server did not start")

    def run(self, work: Generate) -> float:
        started = time.perf_counter()
        with ThreadPoolExecutor(max(1, self._slots // work.samples)) as pool:
            replies = list(pool.map(lambda ids: self.complete(ids, work), work.prompts))
        assert all(len(ids) == work.new_tokens for samples in replies for ids in samples)
        return time.perf_counter() - started

    def complete(self, prompt: list[int], work: Generate) -> list[list[int]]:
        body = {"prompt": prompt, "n_predict": work.new_tokens, "n_cmpl": work.samples}
        body |= {"temperature": work.temperature, "samplers": ["temperature"]}
        body["logit_bias"] = self._banned
        body |= {"cache_prompt": True, "ignore_eos": True, "return_tokens": True}
        reply = self._ask("/completion", json.dumps(body).encode())
        return [sample["tokens"] for sample in (reply if isinstance(reply, list) else [reply])]

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _ask(self, path: str, body: bytes | None = None) -> Any:
        request = urllib.request.Request(self._address + path, body)
        try:
            with _DIRECT.open(request, timeout=1800) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise OSError(f"llama-server: {error.read().decode(errors='replace')}") from None
