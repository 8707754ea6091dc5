"""Record what lm-evaluation-harness asks and scores, on the data sets in $CORVID_BENCHMARKS.

With --model, the figures are those of a real model on more items. With --time, it prints the
seconds that the model takes on the tasks, and records nothing.
"""

import argparse
import functools
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import datasets
import lm_eval
import lm_eval.utils
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

TASKS = [
    *["hellaswag", "arc_easy", "arc_challenge", "piqa", "winogrande", "openbookqa", "boolq"],
    *["truthfulqa_mc1", "truthfulqa_mc2", "lambada_openai", "gsm8k", "wikitext"],
]
WITH_EXAMPLES = {"hellaswag": 10, "arc_challenge": 25, "piqa": 2, "winogrande": 5, "gsm8k": 5}
SUBJECT = "mmlu_professional_medicine"
NAMES = {
    "exact_match,strict-match": "exact_match_strict",
    "exact_match,flexible-extract": "exact_match_flexible",
}


def copy_datasets(to: Path) -> None:
    """Where a copy lacks its training split, its validation split stands in, for the draws."""
    shutil.copytree(
        os.environ["CORVID_BENCHMARKS"], to, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    for path in sorted(to.rglob("*validation*")):
        train = path.with_name(path.name.replace("validation", "train"))
        if not train.exists():
            shutil.copyfile(path, train)


def serve_from(root: Path) -> None:
    def load_dataset(path: str, name: str | None = None, **_: Any) -> datasets.DatasetDict:
        folder = root / path / (name or "")
        files = list((folder if folder.is_dir() else root / path).rglob("*.*"))
        splits = {}
        for split in ("test", "validation", "train", "dev"):
            for file in (own for own in files if split in own.name):
                is_json = file.suffix == ".jsonl"
                read = datasets.Dataset.from_json if is_json else datasets.Dataset.from_parquet
                splits[split] = read(str(file), cache_dir=str(root.with_name("cache")))
        empty = next(iter(splits.values())).select([])
        return datasets.DatasetDict(dict.fromkeys(["validation", "train"], empty) | splits)

    datasets.load_dataset = load_dataset


def prompts(manager: TaskManager, name: str, shots: int) -> dict[str, Any]:
    digests = []
    for _, task in sorted(manager.load([name])["tasks"].items()):
        task.set_config("num_fewshot", shots)
        task.set_fewshot_seed(1234)
        task.build_all_requests()
        texts: dict[int, str] = {}
        for request in task.instances:
            parts = "".join(f"{own}\0" for own in request.args if isinstance(own, str))
            texts[request.doc_id] = texts.get(request.doc_id, "") + parts
        digests += [
            f"{name} {hashlib.sha256(own.encode()).hexdigest()[:16]}" for own in texts.values()
        ]
    return {"task": name, "shots": shots, "digests": digests}


def tiny_model(folder: Path) -> str:
    tokenizer = PreTrainedTokenizerFast.from_pretrained("HuggingFaceTB/SmolLM2-135M")
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=272,
        initializer_range=0.3,
        bos_token_id=0,
        eos_token_id=0,
        **sizes,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def load(name: str, dtype: str, batch: int) -> HFLM:
    # AutoTokenizer would rebuild the tokenizer from its class, where Corvid keeps to its file.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    return HFLM(name, tokenizer=tokenizer, device="cpu", dtype=dtype, batch_size=batch)


def figures(manager: TaskManager, model: HFLM, name: str, limit: int) -> dict[str, Any]:
    done = lm_eval.simple_evaluate(
        model, tasks=[name], limit=limit, bootstrap_iters=0, task_manager=manager
    )
    metrics = {
        NAMES.get(key, key.split(",")[0]): value
        for key, value in done["results"][name].items()
        if "," in key and "stderr" not in key
    }
    replies = (
        [own["resps"][0][0] for own in done["samples"][name][:limit]] if name == "gsm8k" else []
    )
    return {"task": name, "limit": limit, "metrics": metrics, "replies": replies}


def seconds(model: HFLM, args: argparse.Namespace) -> float:
    spent, loglikelihood = [], model.loglikelihood

    def timed(requests: Any) -> Any:
        start, results = time.perf_counter(), loglikelihood(requests)
        spent.append(time.perf_counter() - start)
        return results

    model.loglikelihood = timed
    lm_eval.simple_evaluate(
        model, tasks=args.time, num_fewshot=args.shots, limit=args.limit, bootstrap_iters=0
    )
    return sum(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("llama_cpp", nargs="?", help="not used")
    parser.add_argument("--model")
    parser.add_argument("--time", nargs="+", metavar="TASK")
    parser.add_argument("--shots", type=int)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--batch", type=int, default=8)
    args = parser.parse_args()
    folder = (args.reference / "harness").resolve()
    copy_datasets(folder / "datasets")
    serve_from(folder / "datasets")
    if args.time:
        print(seconds(load(args.model, "bfloat16", args.batch), args))
        return

    # The harness compiles a template anew for each row, which takes most of its time here.
    lm_eval.utils.env.from_string = functools.cache(lm_eval.utils.env.from_string)
    manager, name = TaskManager(), args.model or tiny_model(folder / "model")
    if not args.model:
        cases = [(task, 0) for task in [*TASKS, "mmlu"]] + [*WITH_EXAMPLES.items(), ("mmlu", 5)]
        (folder / "prompts.json").write_text(json.dumps([prompts(manager, *own) for own in cases]))
    limits = {"gsm8k": 30, "wikitext": 3} if args.model else {"gsm8k": 3, "wikitext": 2}
    model, done = load(name, "float32", args.batch), []
    for task in [SUBJECT, *TASKS]:
        done.append(figures(manager, model, task, limits.get(task, 200 if args.model else 12)))
        (folder / "figures.json").write_text(json.dumps({"model": name, "cases": done}))


if __name__ == "__main__":
    main()
