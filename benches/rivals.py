"""One timed run of Corvid or of a peer. Times are in seconds, and leave the model's load out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

from shapes import SHAPES

BENCHES = Path(__file__).resolve().parent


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
        sizes = ["-p", prompt, "-n", generated, "-r", 1, "--limit", 0]
        found = json.loads(self.call("bench", "--json", *sizes, *options))
        return [found[test]["tokens"] / found[test]["tokens_per_s"] for test in TESTS]

    def run(self, *options: object) -> Any:
        """The launch's record, with the seconds of the `whole` process."""
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            self.call("run", "--out", out, *options)
            whole = {"whole": time.perf_counter() - start}
            return json.loads(Path(out, "manifest.json").read_text())["launches"][0] | whole


TESTS = ("prefill", "decode")


@dataclass(frozen=True)
class Peers:
    """The folder that `peers/setup.sh` has filled."""

    folder: Path
    threads: int

    def gguf(self, model: str, precision: str) -> Path:
        return self.folder / "gguf" / f"{model.split('/')[1]}-{precision.upper()}.gguf"

    def random_gguf(self, shape: str, precision: str, tokenizer: str) -> Path:
        path = self.folder / "gguf" / f"{shape}-{precision}.gguf"
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            vocabulary = next(self.folder.glob(f"*/vendor/llama.cpp/models/*-{tokenizer}.gguf"))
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
