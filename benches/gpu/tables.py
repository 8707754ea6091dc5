"""Turns what the proof measured into Markdown tables, beside the targets."""

import csv
import statistics
from typing import Any

from shapes import FORMATS, Shape
from workloads import TASKS

# These are for Llama-3.1-8B's shape on one H100.
TARGETS = {
    "bf16": {"short": "38,000", "prefixes": "32,000", "bandwidth": "70%", "mc": "10x"},
    "q4_k_m": {"short": "30,000", "prefixes": "26,000", "bandwidth": "45%"},
}
LABELS = {
    "short": "Scoring short prompts",
    "prefixes": "Scoring after shared prefixes",
    "mc": "Scoring mc.jsonl",
}
NCU_METRICS = {
    "gpu__time_duration.sum": "ns",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "% of the arithmetic",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "% of the bandwidth",
}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def warm_speed(test: Any) -> float:
    """The first repeat is a warm-up, as the peer has one."""
    return float(statistics.median(test["spread"]["samples"][1:]))


def by_task(record: Any) -> dict[str, Any]:
    scoring = [test for test in record["sweep"][0]["tests"] if test["test"] == "scoring"]
    return dict(zip(TASKS, scoring, strict=True))


def decodes(record: Any) -> list[Any]:
    return [test for test in record["sweep"][0]["tests"] if test["test"] == "decode"]


def decode_label(test: Any) -> str:
    return f"Decoding {test['streams']} at depth {test['depth']:,}"


def step_bytes(record: Any, shape: Shape, depth: int) -> float:
    """A step reads every weight but the embeddings, and one stream's keys and values."""
    embedding = FORMATS[shape.tensor_type("token_embd", record["precision"])]
    entry = 2 * 2 * shape.layers * shape.kv_heads * shape.width // shape.heads
    return float(
        record["weight_bytes"] - embedding.size(shape.vocabulary * shape.width) + depth * entry
    )


def speeds(record: Any, shape: Shape, bandwidth: float, has_targets: bool) -> str:
    targets = TARGETS[record["precision"]] if has_targets else {}

    def row(label: str, test: Any, target: str = "") -> list[str]:
        joules = f"{test['joules_per_token']:.4f}" if "joules_per_token" in test else ""
        return [label, f"{warm_speed(test):,.0f}", target, joules]

    tasks = by_task(record).items()
    rows = [
        row(LABELS[name], test, "" if name == "mc" else targets.get(name, ""))
        for name, test in tasks
    ]
    rows += [row(decode_label(test), test) for test in decodes(record)]
    deep = max(
        (own for own in decodes(record) if own["streams"] == 1), key=lambda own: own["depth"]
    )
    share = warm_speed(deep) * step_bytes(record, shape, deep["depth"]) / (bandwidth * 1e9)
    label = f"{decode_label(deep)}, share of {bandwidth:,.0f} GB/s"
    rows.append([label, f"{share:.0%}", targets.get("bandwidth", ""), ""])
    peak = (
        f", {record['gpu_peak_bytes'] / 2**30:.1f} GiB at most"
        if "gpu_peak_bytes" in record
        else ""
    )
    title = f"{record['precision']} on {record['device']}, {record['kernels']} kernels{peak}"
    return f"{title}.\n\n" + table(["Work", "Computed tokens/s", "Target", "Joules a token"], rows)


def beside_transformers(record: Any, seconds: dict[str, float]) -> str:
    mc = by_task(record)["mc"]
    pairs = [("mc.jsonl, items/s", mc["items"], mc["tokens_computed"] / warm_speed(mc), "mc")]
    for test in decodes(record):
        tokens = test["streams"] * test["tokens"]
        name = f"decode {test['streams']} {test['depth']}"
        pairs.append((f"{decode_label(test)}, tokens/s", tokens, tokens / warm_speed(test), name))
    rows = [
        [
            label,
            f"{count / ours:,.1f}",
            f"{count / seconds[name]:,.1f}",
            f"{seconds[name] / ours:.2f}x",
            TARGETS["bf16"].get(name, ""),
        ]
        for label, count, ours, name in pairs
        if name in seconds
    ]
    return table(["Work", "Corvid", "transformers", "Ratio", "Target"], rows)


def one_layer(report: str) -> str:
    """Takes ncu's CSV, and keeps the launches between the last two of RoPE."""
    launches: dict[str, list[str]] = {}
    for line in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        row = launches.setdefault(line["ID"], [line["Kernel Name"][:60]] + [""] * len(NCU_METRICS))
        row[1 + list(NCU_METRICS).index(line["Metric Name"])] = line["Metric Value"]
    rows = list(launches.values())
    *_, first, second = (index for index, row in enumerate(rows) if row[0].startswith("rotary"))
    return table(["Kernel", *NCU_METRICS.values()], rows[first:second])
