#!/usr/bin/env python3
"""Check and time the packed build on this machine's GPU. It needs no network and no Rust.

The stages run with the most telling first, each within its time limit, and a failure stops only its
own stage. OUT gets result.md and logs.tar.gz, which gather all the stages that this pack has run.
A kernel that is changed in the folder source/ is used with --sources.
"""

import argparse
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import libraries
import tables
from shapes import SHAPES
from workloads import FULL, TINY, write_tasks

PACK = Path(__file__).resolve().parent
WORK = PACK / "work"

EXPERTS_AND_RECURRENCE = ["cuda::experts_match", "cuda::the_recurrence_matches"]

# PyTorch must not get a toolkit's cuBLAS beside its own.
PEER_ENVIRONMENT = dict(os.environ)


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Stage:
    """What a stage works with. All of its commands share one log and one deadline."""

    def __init__(self, args: argparse.Namespace, name: str, seconds: int) -> None:
        self.args, self.size = args, TINY if args.tiny else FULL
        self.log, self.deadline = WORK / f"{name}.log", time.monotonic() + seconds
        self.log.write_text("")

    def run(self, *command: object, env: dict[str, str] | None = None) -> str:
        words = [str(word) for word in command]
        if not shutil.which(words[0]):
            raise Skipped(f"{words[0]} is not installed")
        with self.log.open("a") as log:
            print("$", *words, file=log, flush=True)
            # A session of its own lets a timeout end the workers too.
            child = subprocess.Popen(
                words,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=env,
                start_new_session=True,
            )
            try:
                output, failure = child.communicate(timeout=self.deadline - time.monotonic())[0], ""
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                output, failure = child.communicate()[0], "it ran out of time"
            log.write(output)
        if child.returncode != 0:
            raise Failed(failure or f"{Path(words[0]).name} exited with {child.returncode}")
        return output

    def model(self, name: str, layers: int | None = None) -> Path:
        shape = SHAPES[name]
        folder: Path = WORK / "models" / f"{name}-{layers or shape.layers}"
        folder.mkdir(parents=True, exist_ok=True)
        dataclasses.replace(shape, layers=layers or shape.layers).write_config(folder)
        return folder

    def bench(self, model: Path, precision: str, *flags: object) -> list[object]:
        command = [PACK / "corvid", "bench", "--model", model, "--random-weights", "--json"]
        return [*command, "--device", self.args.device, "--precision", precision, *flags]

    def kernel_tests(self, *names: str, under: tuple[str, ...] = ()) -> str:
        flags = ["--ignored", "--nocapture", "--test-threads", 1]
        output = self.run(*under, PACK / "kernel-tests", *flags, *names)
        if f"test result: ok. {len(names)} passed" not in output:
            raise Failed("some of the tests are missing")
        return fenced(output)


def fenced(text: str) -> str:
    return f"```text\n{text.strip()}\n```\n"


def doctor(stage: Stage) -> str:
    return fenced(stage.run(PACK / "corvid", "doctor", "--device", stage.args.device))


def layers(stage: Stage) -> str:
    return stage.kernel_tests(stage.size.layers_test)


def speed(stage: Stage, precision: str, is_main: bool) -> str:
    size = stage.size
    name = size.main_shape if is_main else size.second_shape
    model = stage.model(name)
    tasks = ",".join(map(str, write_tasks(model, size)))
    # Vicuna's keys and values are four times as large, so a quarter of the streams fit.
    streams = size.streams if is_main else max(2, size.streams // 4)
    flags = ["--task", tasks, "--by-task", "--limit", 100_000, "--repeats", 4, "--prompt", 0]
    flags += ["--generate", size.steps, "--depth", f"0,{size.depth}", "--streams", f"1,{streams}"]
    record = json.loads(stage.run(*stage.bench(model, precision, *flags)))
    if is_main:
        (WORK / f"{precision}.json").write_text(json.dumps(record))
    text = tables.speeds(record, SHAPES[name], stage.args.bandwidth, name == FULL.main_shape)
    if record.get("kernel_fallbacks"):
        raise Failed(f"a kernel fell back: {record['kernel_fallbacks'][0]}\n\n{text}")
    return text


def transformers(stage: Stage) -> str:
    size, ours = stage.size, WORK / "bf16.json"
    if not ours.exists():
        raise Skipped("it needs the figures of the stage bf16")
    model = stage.model(size.main_shape)
    flags = ["--device", stage.args.peer_device or stage.args.device, "--steps", size.steps]
    flags += ["--streams", 1, size.streams, "--depths", 0, size.depth]
    output = stage.run(
        sys.executable,
        PACK / "time_transformers.py",
        model,
        model / "mc.jsonl",
        *flags,
        env=PEER_ENVIRONMENT,
    )
    seconds = json.loads(output.splitlines()[-1])
    return tables.beside_transformers(json.loads(ours.read_text()), seconds)


def sanitized(stage: Stage, tool: str, *names: str) -> str:
    # cuBLAS's own kernels are slow to check, and have given false reports.
    others = [
        f"--kernel-name-exclude=kns={name}" for name in ("nvjet", "xmma", "cutlass", "cublas")
    ]
    return stage.kernel_tests(
        *names, under=("compute-sanitizer", "--error-exitcode=1", f"--tool={tool}", *others)
    )


def memcheck(stage: Stage) -> str:
    attention = ["tensor_attention_matches", "plain_attention_matches"]
    products = ["every_type_of_weights", "the_head_and_the_steps"]
    return sanitized(stage, "memcheck", *attention, *products, *EXPERTS_AND_RECURRENCE)


def racecheck(stage: Stage) -> str:
    return sanitized(stage, "racecheck", TINY.layers_test, *EXPERTS_AND_RECURRENCE)


def profile(stage: Stage) -> str:
    # A last layer computes only the rows that need logits, so the first of two is the whole one.
    flags = ["--prompt", stage.size.rows, "--generate", 0, "--limit", 0, "--repeats", 1]
    bench = stage.bench(stage.model(stage.size.main_shape, layers=2), "bf16", *flags)
    report = WORK / "ncu.csv"
    ncu = ["ncu", "--target-processes", "all", "--metrics", ",".join(tables.NCU_METRICS), "--csv"]
    # By default ncu locks the card's clocks, which a timeout would leave locked.
    stage.run(
        *ncu, "--clock-control", "none", "--print-units", "base", "--log-file", report, *bench
    )
    return tables.one_layer(report.read_text())


def second_shape(stage: Stage) -> str:
    return "\n".join(speed(stage, precision, is_main=False) for precision in ("bf16", "q4_k_m"))


# The limits are in minutes. Each is under eight, and together they are under half an hour.
STAGES: dict[str, tuple[str, int, Callable[[Stage], str]]] = {
    "doctor": ("The doctor", 3, doctor),
    "layers": ("Two layers against the CPU", 3, layers),
    "bf16": ("Llama-3.1-8B's shape in bf16", 3, partial(speed, precision="bf16", is_main=True)),
    "q4_k_m": ("The same in Q4_K_M", 3, partial(speed, precision="q4_k_m", is_main=True)),
    "transformers": ("Beside transformers, in bf16", 4, transformers),
    "memcheck": ("compute-sanitizer, for memory errors", 3, memcheck),
    "racecheck": ("compute-sanitizer, for races", 2, racecheck),
    "ncu": ("One layer under ncu", 4, profile),
    "vicuna": ("Vicuna-7B's shape", 4, second_shape),
}


def run_stage(args: argparse.Namespace, name: str) -> bool:
    (title, minutes, work), start = STAGES[name], time.monotonic()
    stage = Stage(args, name, args.seconds or 60 * minutes)
    try:
        verdict, text = "passed", work(stage)
    except Skipped as cause:
        verdict, text = "not run", f"It was not run, since {cause}.\n"
    except (Failed, KeyError, ValueError, OSError) as cause:
        last_lines = "\n".join(stage.log.read_text().splitlines()[-60:])
        verdict, text = "FAILED", f"It failed: {cause}\n\n{fenced(last_lines)}"
    heading = f"## {title}: {verdict}, {time.monotonic() - start:.0f} s"
    print(heading, flush=True)
    (WORK / f"{name}.md").write_text(f"{heading}\n\n{text}\nIts log is {name}.log.\n")
    return verdict != "FAILED"


def gather(args: argparse.Namespace) -> None:
    parts = [WORK / f"{name}.md" for name in STAGES]
    title = "# Corvid on a GPU\n" if not args.tiny else "# A trial of the proof, at a tiny size\n"
    texts = [title, *(part.read_text() for part in parts if part.exists())]
    (args.out / "result.md").write_text("\n".join(texts))
    with tarfile.open(args.out / "logs.tar.gz", "w:gz") as logs:
        for log in sorted(WORK.glob("*.log")):
            logs.add(log, log.name)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--peer-device", help="the device of transformers (default: --device)")
    parser.add_argument(
        "--bandwidth",
        type=float,
        default=3350,
        help="the card's rated GB/s (default: an H100 SXM's)",
    )
    parser.add_argument("--sources", action="store_true", help="compile the kernels in source/")
    parser.add_argument("--tiny", action="store_true", help="try the script on a tiny model")
    parser.add_argument("--seconds", type=int, help="each stage's limit, in place of its own")
    args = parser.parse_args()
    for folder in (args.out, WORK):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(libraries.environment())
    if args.sources:
        os.environ["CORVID_KERNEL_SOURCES"] = str(PACK / "source")
    failures = 0
    for name in args.stages:
        failures += not run_stage(args, name)
        gather(args)
    print(f"The result is {args.out / 'result.md'}.")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
