#!/usr/bin/env python3
"""Write a random checkpoint of Vicuna-7B's size and layout, and report Corvid's peak memory.

Needs Linux, torch, 14 GB of disk, 16 GB of memory, and the tiny Vicuna and the Llama vocabulary
that `tests/reference/prepare.sh` records.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import torch

WIDTH, MLP_WIDTH, LAYERS, VOCABULARY = 4096, 11008, 32, 32000
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": MLP_WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "max_position_embeddings": 4096,
    "vocab_size": VOCABULARY,
}
KV_BYTES_PER_TOKEN = 2 * LAYERS * WIDTH * 2
FIRST_SHARD_LAYERS = 24


def matrix(rows: int, columns: int) -> torch.Tensor:
    return (0.02 * torch.randn(rows, columns)).half()


def layer(index: int) -> dict[str, torch.Tensor]:
    tensors = {f"self_attn.{x}_proj.weight": matrix(WIDTH, WIDTH) for x in "qkvo"} | {
        "self_attn.rotary_emb.inv_freq": torch.ones(64),
        "mlp.gate_proj.weight": matrix(MLP_WIDTH, WIDTH),
        "mlp.up_proj.weight": matrix(MLP_WIDTH, WIDTH),
        "mlp.down_proj.weight": matrix(WIDTH, MLP_WIDTH),
        "input_layernorm.weight": torch.ones(WIDTH).half(),
        "post_attention_layernorm.weight": torch.ones(WIDTH).half(),
    }
    return {f"model.layers.{index}.{name}": tensor for name, tensor in tensors.items()}


def write_checkpoint(folder: Path, reference: Path) -> None:
    shutil.copytree(reference / "families/vicuna", folder, dirs_exist_ok=True)
    shutil.copy(reference / "token-ids/llama/tokenizer.model", folder)
    config = json.loads((folder / "config.json").read_text()) | SIZES
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    weight_map: dict[str, str] = {}
    for number, layers in enumerate((range(FIRST_SHARD_LAYERS), range(FIRST_SHARD_LAYERS, LAYERS))):
        shard = {["model.embed_tokens.weight", "lm_head.weight"][number]: matrix(VOCABULARY, WIDTH)}
        shard |= {"model.norm.weight": torch.ones(WIDTH).half()} if number else {}
        for index in layers:
            shard |= layer(index)
        file = f"pytorch_model-{number + 1:05}-of-00002.bin"
        torch.save(shard, folder / file)
        weight_map |= dict.fromkeys(shard, file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "complete").touch()


def peak_private_bytes(command: list[str | Path]) -> int:
    """The most anonymous memory that the command held, sampled every 10 ms."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            kib = [int(line.split()[1]) for line in status if line.startswith("RssAnon")]
            peak = max(peak, 1024 * sum(kib))
            time.sleep(0.01)
    if process.returncode != 0:
        raise SystemExit("corvid failed")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("reference", type=Path, help="the folder that CORVID_REFERENCE names")
    parser.add_argument("--corvid", default="target/release/corvid")
    parser.add_argument("--limit", default="8", help="Digit Matrices items")
    parser.add_argument("--precisions", nargs="+", default=["f16", "q4_k_m"])
    args = parser.parse_args()
    if not (args.folder / "complete").exists():
        write_checkpoint(args.folder, args.reference)

    print("| Precision | Weights, GB | KV budget, GB | Peak, GB | Load, s | Tokens/s |")
    print("| --- | --: | --: | --: | --: | --: |")
    for precision in args.precisions:
        with tempfile.TemporaryDirectory() as out:
            command = [args.corvid, "run", "--model", args.folder, "--precision", precision]
            command += ["--task", "digit-matrices", "--limit", args.limit, "--out", out]
            peak = peak_private_bytes(command)
            manifest = json.loads(Path(out, "manifest.json").read_text())
        launch = manifest["launches"][0]
        kv_budget = launch["settings"]["kv_tokens"] * KV_BYTES_PER_TOKEN
        sizes = [
            f"{size / 1e9:.2f}" for size in (manifest["model"]["weight_bytes"], kv_budget, peak)
        ]
        speed = launch["tokens_computed"] / launch["seconds"]
        print(f"| {precision} | {' | '.join(sizes)} | {launch['load_seconds']:.0f} | {speed:.1f} |")


if __name__ == "__main__":
    main()
