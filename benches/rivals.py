"""One timed run of Corvid or of a peer. Times are in seconds, and leave the model's load out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

from shapes import SHAPES

BENCHES = Path(__file__).resolve().parent
# Where each shape finds a GGUF with its tokenizer, in the peers' folder.
TOKENIZERS = {
    "llama-3.2-1b": "*/vendor/llama.cpp/models/*-llama-bpe.gguf",
    "vicuna-7b": "*/vendor/llama.cpp/models/*-llama-spm.gguf",
    "qwen3.5-0.8b": "*/vendor/llama.cpp/models/*-qwen35.gguf",
    "smollm2-1.7b": "gguf/SmolLM2-135M-BF16.gguf",
}
# The most tokens that llama-bench takes through the model at once.
MICRO_BATCH = 512


def output_of(*command: object, environment: dict[str, str] | None = None) -> str:
    words, variables = [str(word) for word in command], os.environ | (environment or {})
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=variables)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


@dataclass(frozen=True)
class Corvid:
    program: Path
    threads: int

    def call(self, *arguments: object) -> str:
        threads = [] if "--threads" in arguments else ["--threads", self.threads]
        return output_of(self.program, *arguments, *threads)

    def score(self, workload: Path, *options: object) -> float:
        with tempfile.NamedTemporaryFile() as stats:
            self.call("score", workload, "--stats", stats.name, *options)
            return float(json.loads(Path(stats.name).read_text())["seconds"])

    def first_reply(self, workload: Path, *options: object) -> float:
        """With the load. As for the peer, the clock stops at the reply."""
        words = [self.program, "score", workload, *options, "--threads", self.threads]
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, words)), stdout=PIPE, stderr=PIPE) as process:
            assert process.stdout
            process.stdout.readline()
            seconds = time.perf_counter() - start
            notices = process.communicate()[1]
        if process.returncode:
            raise SystemExit(notices.decode())
        return seconds

    def prefill_and_decode(self, prompt: int, generated: int, *options: object) -> list[float]:
        """A length of 0 leaves its test out, here and for the peers."""
        sizes = ["-p", prompt, "-n", generated, "-r", 1, "--limit", 0]
        found = json.loads(self.call("bench", "--json", *sizes, *options))
        tests = [found[test] for test in ("prefill", "decode") if found.get(test)]
        return [test["tokens"] / test["tokens_per_s"] for test in tests]

    def run(self, *options: object) -> Any:
        """The launch's record, with the seconds of the `whole` process."""
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            self.call("run", "--out", out, *options)
            whole = {"whole": time.perf_counter() - start}
            return json.loads(Path(out, "manifest.json").read_text())["launches"][0] | whole


@dataclass(frozen=True)
class Peers:
    """The folder that `peers/setup.sh` has filled."""

    folder: Path
    threads: int

    def gguf(self, model: str, precision: str) -> Path:
        return self.folder / "gguf" / f"{model.split('/')[1]}-{precision.upper()}.gguf"

    def random_gguf(self, shape: str, precision: str) -> Path:
        path = self.folder / "gguf" / f"{shape}-{precision}.gguf"
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            vocabulary = next(self.folder.glob(TOKENIZERS[shape]))
            SHAPES[shape].write_gguf(path.with_suffix(".part"), precision, vocabulary)
            shutil.move(path.with_suffix(".part"), path)
        return path

    def time(
        self, peer: str, workload: Path, model: object, *more: str, avx2: bool = False
    ) -> float:
        command = [self.folder / "venv/bin/python", BENCHES / "peers/time_peer.py", peer, workload]
        options = ["--model", model, "--precision", "bf16", "--threads", self.threads, *more]
        libraries = (
            {"LD_PRELOAD": str(self.folder / "build-avx2/bin/libggml-cpu.so")} if avx2 else {}
        )
        programs = ["--bin-dir", self.folder / "build/bin"]
        lines = output_of(*command, *options, *programs, environment=libraries).splitlines()
        return float(json.loads(lines[-1])["seconds"])

    def prefill_and_decode(self, prompt: int, generated: int, gguf: Path) -> list[float]:
        sizes = ["-p", prompt, "-n", generated, "-r", 1, "-fa", 1, "-t", self.threads]
        bench = self.folder / "build/bin/llama-bench"
        tests = json.loads(output_of(bench, "-m", gguf, *sizes, "-o", "json"))
        return [test["avg_ns"] / 1e9 for test in tests]


def ik_prefill_or_decode(programs: Path, prompt: int, generated: int, *options: object) -> float:
    """Times ik_llama.cpp, whose own warm-up is one token where the others' is the whole prompt.

    A short prompt therefore runs twice, so that its time holds no first touch of its buffers.
    """
    sizes = ["-p", prompt, "-n", generated, "-r", 2 if 0 < prompt <= MICRO_BATCH else 1, "-fa", 1]
    output = output_of(programs / "llama-bench", *sizes, *options, "-o", "json")
    return float(json.loads(output)[0]["samples_ns"][-1]) / 1e9


@dataclass(frozen=True)
class OpenVino:
    """A process that keeps one model loaded, and sleeps between its runs."""

    process: "subprocess.Popen[str]"

    @staticmethod
    @contextmanager
    def start(peers: Peers, gguf: Path) -> Iterator["OpenVino"]:
        script = [peers.folder / "openvino/bin/python", BENCHES / "peers/time_openvino.py"]
        words = [str(word) for word in (*script, gguf, peers.threads)]
        with subprocess.Popen(words, stdin=PIPE, stdout=PIPE, text=True) as process:
            yield OpenVino(process)

    def prefill_or_decode(self, prompt: int, generated: int) -> float:
        print(prompt, generated, file=self.process.stdin, flush=True)
        # The library prints its own progress there too.
        for line in self.process.stdout or ():
            if line.startswith("seconds "):
                return float(line.split()[1])
        raise SystemExit("OpenVINO failed; choose another --peer for this row")
