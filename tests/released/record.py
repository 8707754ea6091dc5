"""Record what a release writes and accepts, for the tests beside this file.

Usage: record.py BUILD FOLDER, where BUILD is that release's `target/release`, and FOLDER already
holds its `library_run.rs`. It needs rustc, and nothing beyond Python's standard library.
"""

import json
import os
import random
import re
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# A folder that holds one task is still resumed when another task's version is raised.
FINISHED = [
    "run --model tiny --limit 2",
    "run --model tiny --task digit-matrices --limit 4 --seed 3 --source generated",
    "run --model tiny --task story-analogies --limit 1 --source bundled",
    "run --model tiny --task colours.csv",
    "run --model tiny --task n-back/verbal --n 2 --forced-choice --limit 1",
    "run --model tiny --task n-back/verbal --n 1 --temperature 0.5 --limit 1",
    "run --model tiny --task letter-strings,colours.csv --chat --limit 3",
    "run --model tiny --task thematic,counterfactual --limit 1",
    "run --model remote --endpoint ENDPOINT --task letter-strings --limit 4",
    "grade --task colours.csv --answers answers.jsonl --out runs/graded",
]
INTERRUPTED = [
    "run --model tiny --task digit-matrices --limit 12",
    "run --model tiny --task n-back/verbal --n 3 --forced-choice --limit 2",
]
SHARDS = [f"run --model tiny --task digit-matrices --limit 5 --shard {i}/2" for i in (1, 2)]
COMPARISONS = [
    "compare --model tiny --precision f32,q8_0 --limit 4 --text text.txt --text-window 32",
    "compare runs/tiny-f32-colours-seed0 runs/graded",
]
FORGES = ["forge --model a,b --endpoint ENDPOINT --themes 8"]

# Each of these leaves the named file. `>` stands for standard output.
OUTPUTS = [
    "score --model tiny requests.jsonl > score.jsonl",
    "score --model tiny requests.jsonl --stats stats.json",
    "tokenize --model tiny > tokenize.json",
    "tasks --json > tasks.json",
    "tasks export all --source generated --limit 1 > export-generated.jsonl",
    "tasks export all --source bundled --limit 1 > export-bundled.jsonl",
    "tasks export colours.csv > export-own.jsonl",
    "bench --model tiny -p 8 -n 4 -r 2 --limit 1 --json > bench.json",
    "compare --model tiny --precision f32,bf16 --task colours.csv --json > compare.json",
    "report runs/tiny-f32-suite-limit2-seed0 runs/graded --csv - > trials.csv",
]

# The help shows neither the aliases nor which values are valid. Any other argument takes 1.
ALIASES = {"--cpus": ["--cpus-per-task"]}
PRECISIONS = "auto f32 f16 bf16 q8_0 q6_k q5_k_m q5_k_s q5_0 q4_k_m q4_k_s q4_0"
VALUES = {
    "--precision": PRECISIONS.split(),
    "--device": ["cpu", "cpu,cpu"],
    "--kernels": ["portable"],
    "--chat-template": ["vicuna", "transcript"],
    "--endpoint": ["http://localhost:8000/v1"],
    "--model": ["tiny"],
    "--judge": ["tiny"],
    "--task": ["digit-matrices"],
    "--shard": ["1/2"],
    "--time": ["4:00:00"],
    "--mem": ["32G"],
    "--sbatch": ["--qos=high"],
    "--merge-sbatch": ["--qos=high"],
    "--key": ["KEY@http://localhost:8000"],
}

COLOURS = {"Snow": "white", "Grass": "green", "Coal": "black", "Blood": "red"}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_lines(path: Path, values: list[Json]) -> None:
    path.write_text("".join(json.dumps(value) + "\n" for value in values))


def write_tokenizer(folder: Path) -> int:
    """Write a byte-level BPE with a chat template, and return its size."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    merges = [["Ġ", "["], ["]", "Ċ"], ["t", "h"], ["th", "e"], ["Ġ", "the"]]
    tokens = ["<s>", "</s>", *alphabet, *("".join(pair) for pair in merges)]
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": tokens[i], "special": True} | plain for i in (0, 1)]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    pieces = [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    tokenizer = {
        "added_tokens": added,
        "pre_tokenizer": step,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": pieces,
            "pair": [*pieces, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": step,
        "model": {"type": "BPE", "merges": merges, "vocab": {t: i for i, t in enumerate(tokens)}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = (
        "{{ bos_token }}{% for message in messages %}<{{ message.role }}>{{ message.content }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    write_json(folder / "tokenizer_config.json", settings)
    return len(tokens)


def write_model(folder: Path) -> None:
    folder.mkdir()
    vocabulary, width = write_tokenizer(folder), 32
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "torch_dtype": "float32",
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    write_json(folder / "config.json", config)
    layer = "model.layers.0"
    norms = ["model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    squares = [f"{layer}.self_attn.{name}_proj" for name in "qkvo"]
    squares += [f"{layer}.mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {name: [width] for name in norms} | {name: [width, width] for name in squares}
    shapes |= {name: [vocabulary, width] for name in ("model.embed_tokens", "lm_head")}
    draw, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        count, centre = (width, 1) if name in norms else (shape[0] * width, 0)
        values = struct.pack(f"<{count}f", *(centre + draw.random() - 0.5 for _ in range(count)))
        offsets = [len(data), len(data) + len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_inputs(folder: Path) -> None:
    write_model(folder / "tiny")
    rows = [f"{thing} is,{colour},{colour},blue\n" for thing, colour in COLOURS.items()]
    (folder / "colours.csv").write_text("context,answer,choice1,choice2\n" + "".join(rows))
    (folder / "text.txt").write_text(" ".join(f"Crate {n} holds the figs." for n in range(8)))
    requests: list[Json] = [
        {"id": "a", "context": "[1] [2] [", "choices": ["3", "4]"]},
        {"id": "b", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5},
        {"id": "c", "context": "a", "stop": ["]"], "max_tokens": 100_000},
    ]
    write_lines(folder / "requests.jsonl", requests)


def scripted_reply(prompt: str, seed: int) -> str:
    """Play the forge's writers and judges, and give any other prompt one fixed answer."""
    if "<theme>" in prompt:
        return f"<theme>Theme {seed}</theme>"
    if "<example>" in prompt:
        entries = [f"{n}{'x' * (seed // (n + 1) % 23)}" for n in range(24)]
        examples = [f"<example>yes {entry}</example>" for entry in entries[:4]]
        decoys = [f"<anti_example>no {entry}</anti_example>" for entry in entries[4:]]
        return "\n".join(examples + decoys)
    if "<score>" in prompt:
        return "\n".join(
            f"<number>{n}</number><score>{10 if text[:3] == 'yes' else len(text) % 10}</score>"
            for n, text in re.findall(r"^(\d\d?)\. (.*)", prompt, re.MULTILINE)
        )
    return "a b c]"


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
        text = scripted_reply(prompt, body.get("seed", 0))
        choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": {"total_tokens": 10}}).encode())

    def log_message(self, format: str, *_: Any) -> None:
        pass


class Release:
    """The released program, at work in the folder that is being recorded."""

    def __init__(self, build: Path, folder: Path, endpoint: str) -> None:
        self.build, self.folder, self.endpoint = build, folder, endpoint

    def call(self, command: str, file_limit: int | None = None) -> tuple[int, str]:
        def limit_files() -> None:
            if file_limit:
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))

        done = subprocess.run(
            [self.build / "corvid", *command.replace("ENDPOINT", self.endpoint).split()],
            cwd=self.folder,
            env={"PATH": os.environ["PATH"], "COLUMNS": "1000"},
            input="the figs",
            capture_output=True,
            text=True,
            preexec_fn=limit_files,
        )
        # One of the requests is there to fail.
        if done.returncode and not file_limit and not command.startswith("score"):
            sys.exit(f"`{command}` failed: {done.stderr}")
        return done.returncode, done.stdout

    def finish(self, command: str) -> Json:
        before = set(self.folder.glob("runs/*"))
        self.call(command)
        [made] = set(self.folder.glob("runs/*")) - before
        return {"command": command, "folder": f"runs/{made.name}"}

    def interrupt(self, command: str) -> Json:
        """Have the system kill the run in the middle of a line, by a limit on a file's size."""
        entry = self.finish(command)
        size = (self.folder / entry["folder"] / "trials.jsonl").stat().st_size
        shutil.rmtree(self.folder / entry["folder"])
        assert self.call(command, file_limit=size * 2 // 3)[0] < 0, "the run was not killed"
        return entry

    def run_library(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            main, program = Path(scratch, "main.rs"), Path(scratch, "main")
            main.write_text(
                f'#[path = "{self.folder}/library_run.rs"] mod own;\n'
                'fn main() { own::run("tiny", "runs/library".as_ref()).unwrap(); }'
            )
            library = ["--extern", f"corvid={self.build}/libcorvid.rlib", f"-L{self.build}/deps"]
            subprocess.run(["rustc", "--edition=2024", main, "-o", program, *library], check=True)
            subprocess.run([program], cwd=self.folder, check=True)

    def output(self, line: str) -> Json:
        command, _, printed_to = line.partition(" > ")
        before = set(self.folder.glob("runs/*"))
        status, printed = self.call(command)
        file = printed_to or command.split()[-1]
        if command.startswith("tasks export"):
            # One item of each task shows its fields.
            last = {json.loads(item)["task"]: item for item in printed.splitlines(keepends=True)}
            printed = "".join(last.values())
        if printed_to:
            (self.folder / file).write_text(printed)
        (self.folder / file).rename(self.folder / "outputs" / file)
        for made in set(self.folder.glob("runs/*")) - before:
            shutil.rmtree(made)
        return {"command": command, "status": status, "file": file, "printed": bool(printed_to)}

    def commands(self, command: str = "") -> dict[str, list[Json]]:
        """Read the arguments of a command, and of those below it, from the help."""
        text = self.call(f"{command} --help")[1].split("\nExamples:")[0]
        entries = re.split(r"\n {2,6}(?=--?[a-zA-Z]|[<\[][A-Z])", text)[1:]
        found = {command: [argument(" ".join(entry.split())) for entry in entries]}
        for listing in re.findall(r"Commands:\n(.*?)\n\n", text, re.DOTALL):
            for name in re.findall(r"^  (?!help)([a-z]+)", listing, re.MULTILINE):
                found |= self.commands(f"{command} {name}".strip())
        return found


def argument(entry: str) -> Json:
    """Describe one entry of the help by its spellings, values that it takes, and its default."""
    head = re.match(r"(?:(-\w), )?(--[\w-]+)? ?([<\[]\S+)?", entry)
    assert head
    short, long, placeholder = head.groups()
    described: Json = {"long": long, "short": short, "aliases": ALIASES.get(long), "values": []}
    # A default of several words is a description, and its wording is free to change.
    if default := re.search(r'\[default: (\S+|".*")\]', entry):
        described["default"] = default[1]
        described["values"] = [default[1].strip('"')]
    if listed := re.search(r"\[possible values: (.*?)\]", entry):
        described["values"] = listed[1].split(", ")
    elif placeholder:
        described["values"] += VALUES.get(long, ["1"])
        if ",.." in placeholder:
            described["values"].append(",".join(described["values"][-1:] * 2))
    described["values"] = list(dict.fromkeys(described["values"]))
    described["bare"] = not placeholder or placeholder.startswith("[<")
    return {key: value for key, value in described.items() if value}


def remove_this_machine(folder: Path) -> None:
    """Drop the pages, and replace the host's name and the absolute paths."""
    for page in folder.rglob("report.html"):
        page.unlink()
    for path in folder.rglob("manifest.json"):
        path.write_text(re.sub(r'"host": ".*"', '"host": "example"', path.read_text()))
    for path in folder.rglob("comparison.json"):
        path.write_text(path.read_text().replace(f"{folder}/runs/", "../"))


def main(build: Path, folder: Path) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    release = Release(build, folder, f"http://127.0.0.1:{server.server_port}")
    write_inputs(folder)
    items = map(json.loads, release.call("tasks export colours.csv")[1].splitlines())
    answers = [
        {"id": item["id"], "response": item["answer"] if index else "blue"}
        for index, item in enumerate(items)
    ]
    write_lines(folder / "answers.jsonl", answers)
    (folder / "outputs").mkdir()
    index = {
        "finished": [release.finish(command) for command in FINISHED],
        "interrupted": [release.interrupt(command) for command in INTERRUPTED],
        "shards": [release.finish(command) for command in SHARDS],
        "comparisons": [release.finish(command) for command in COMPARISONS],
        "forges": [release.finish(command) for command in FORGES],
        "outputs": [release.output(line) for line in OUTPUTS],
    }
    write_json(folder / "index.json", index)
    write_json(folder / "commands.json", release.commands())
    release.run_library()
    remove_this_machine(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
