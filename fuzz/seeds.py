"""Writes each target's first inputs to OUT/TARGET, and its dictionary to OUT/TARGET.dict.

Usage: seeds.py CORVID OUT. CORVID is the built program, which supplies the items.
"""

import base64
import io
import json
import re
import struct
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from bitsandbytes.functional import get_4bit_type
from sentencepiece import sentencepiece_model_pb2

ROOT = Path(__file__).parent.parent
TASKS = ROOT / "tasks/src"
PIECES = [
    "<unk>",
    "<s>",
    "</s>",
    "▁",
    "t",
    "h",
    "e",
    "th",
    "the",
    "▁the",
    "<0x0A>",
    "<|user|>",
    "12",
]
KINDS = [2, 3, 3, 1, 1, 1, 1, 1, 1, 1, 6, 3, 4]
SCORES = "".join(f"<number>{n}</number><score>{10 - n // 3}</score>" for n in range(1, 25))


def corvid(*arguments: str) -> str:
    return subprocess.check_output([sys.argv[1], "tasks", *arguments], text=True)


def exports() -> dict[str, list[Any]]:
    """The items of each task's first episode. The standard benchmarks would need their data."""
    listed = [task for task in json.loads(corvid("--json")) if not task["standard"]]
    texts = {task["name"]: corvid("export", task["name"], "--limit", "1") for task in listed}
    return {name: [json.loads(line) for line in text.splitlines()] for name, text in texts.items()}


def archive(kind: bytes, members: dict[str, bytes]) -> bytes:
    """As `packed` in src/lib.rs reads it."""
    return kind + b"".join(b"\xf5%b\n%b" % (name.encode(), own) for name, own in members.items())


def npy(value: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, value)
    return file.getvalue()


def arrays() -> Iterator[bytes]:
    for dtype in ["?", "<i4", "<i8", "<f4", "<f8", "<U3", "O"]:
        yield npy(np.arange(6).reshape(2, 3).astype(dtype))
    header = npy(np.array(None)).partition(b"\n")[0] + b"\n"
    for sample in (TASKS / "files/samples").iterdir():
        yield header + sample.read_bytes()


def gguf_value(value: Any) -> tuple[int, bytes]:
    if isinstance(value, list):
        kinds, parts = zip(*map(gguf_value, value), strict=True)
        return 9, struct.pack("<IQ", kinds[0], len(parts)) + b"".join(parts)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind, code = {bool: (7, "<?"), int: (10, "<Q"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(code, value)


def gguf() -> Iterator[bytes]:
    sizes = {"embedding_length": 64, "attention.head_count": 4, "attention.head_count_kv": 2}
    sizes |= {"feed_forward_length": 96, "context_length": 256, "block_count": 2}
    rotary = {"rope.freq_base": 1e4, "rope.dimension_count": 16, "attention.key_length": 16}
    yarn = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
    yarn |= {"rope.scaling.original_context_length": 64, "rope.scaling.yarn_beta_fast": 32.0}
    windows = {"attention.sliding_window": 8, "attention.sliding_window_pattern": 2}
    scored = {"model": "llama", "scores": [-float(rank) for rank in range(len(PIECES))]}
    merged = {"model": "gpt2", "pre": "bloom", "merges": ["t h", "th e"]}
    cases: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
        ("llama", {**rotary, **yarn}, scored),
        ("llama", {"rope.scale_linear": 2.0}, {**scored, "add_space_prefix": False}),
        ("gemma2", {**windows, "attn_logit_softcapping": 50.0}, scored),
        ("gemma3", {**windows, "rope.freq_base_swa": 1e4}, scored),
        ("phi3", rotary, scored),
        ("chatglm", rotary, scored),
        ("qwen3", rotary, {**merged, "pre": "qwen2"}),
        ("gpt2", {}, {**merged, "pre": "gpt-2"}),
        ("bloom", {}, merged),
    ]
    for family, network, tokenizer in cases:
        common = {"tokens": PIECES, "token_type": KINDS, "bos_token_id": 1, "eos_token_id": 2}
        keys = {"general.architecture": family, "general.alignment": 32, "general.file_type": 0}
        keys |= {f"{family}.{key}": value for key, value in (sizes | network).items()}
        keys |= {f"tokenizer.ggml.{key}": value for key, value in (common | tokenizer).items()}
        tensors = ["token_embd.weight", "blk.0.ffn_gate.weight", "blk.0.attn_q.weight"]
        file = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
        for key, value in keys.items():
            kind, content = gguf_value(value)
            file += gguf_value(key)[1] + struct.pack("<I", kind) + content
        for name in tensors:
            file += gguf_value(name)[1] + struct.pack("<IQQIQ", 2, 64, len(PIECES), 0, 0)
        yield file


def template() -> Iterator[bytes]:
    recorded = json.loads((ROOT / "tests/reference/jinja.json").read_text())
    yield from (source.encode() for source, _ in recorded["cases"])


def vocabulary() -> Iterator[bytes]:
    model = sentencepiece_model_pb2.ModelProto()
    for rank, (piece, kind) in enumerate(zip(PIECES, KINDS, strict=True)):
        model.pieces.add(piece=piece, score=-rank, type=kind)
    model.trainer_spec.model_type = 2
    # A trie that turns "t" into "he", and "c" into nothing.
    trie = [0] * 256
    for leaf, letter, start in [(1, ord("t"), 0), (2, ord("c"), 2)]:
        trie[letter], trie[leaf] = (letter ^ leaf) << 10 | 0x100 | letter, 1 << 31 | start
    replacing = struct.pack("<257I", 1024, *trie) + b"he\0"
    for trims, character_map in [(False, b""), (True, b""), (True, replacing)]:
        model.normalizer_spec.remove_extra_whitespaces = trims
        model.normalizer_spec.precompiled_charsmap = character_map
        yield from (bytes([family]) + model.SerializeToString() for family in [0, 1])
    tokens = [base64.b64encode(piece.encode()) for piece in PIECES]
    yield b"\x01" + b"".join(b"%b %d\n" % (token, rank) for rank, token in enumerate(tokens))


def weights() -> Iterator[bytes]:
    parts = [f"self_attn.{letter}_proj" for letter in "qkvo"]
    parts += [f"mlp.{part}_proj" for part in ["gate", "up", "down"]]
    parts += ["input_layernorm", "post_attention_layernorm"]
    names = ["embed_tokens", "norm", *(f"layers.0.{part}" for part in parts)]
    for dtype in [torch.float32, torch.bfloat16]:
        tensors = {
            f"model.{name}.weight": torch.ones([2] if "norm" in name else [2, 2], dtype=dtype)
            for name in names
        }
        yield b"\0" + safetensors.torch.save(tensors)
        file = io.BytesIO()
        torch.save({name: tensor.t() for name, tensor in tensors.items()}, file)
        yield b"\x01" + file.getvalue()
        with zipfile.ZipFile(file) as saved:
            yield b"\x01" + archive(b"ZIP", {name: saved.read(name) for name in saved.namelist()})
        legacy = io.BytesIO()
        torch.save(tensors, legacy, _use_new_zipfile_serialization=False)
        yield b"\x01" + legacy.getvalue()


def quantized() -> Iterator[bytes]:
    """Yield a model for each method, in which only the down projection, 8 by 64, is packed."""

    def ones(dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return torch.ones(shape).to(dtype)

    half, words, octets, fp8 = torch.float16, torch.int32, torch.uint8, torch.float8_e4m3fn
    shapes = {f"self_attn.{letter}_proj": [8, 8] for letter in "qkvo"}
    shapes |= {"mlp.gate_proj": [64, 8], "mlp.up_proj": [64, 8]}
    shapes |= {"input_layernorm": [8], "post_attention_layernorm": [8]}
    shapes = {f"layers.0.{k}": v for k, v in shapes.items()} | {"embed_tokens": [2, 8], "norm": [8]}
    plain = {f"model.{name}.weight": ones(half, *shape) for name, shape in shapes.items()}
    groups = {"qzeros": ones(words, 2, 1), "scales": ones(half, 2, 8)}
    g_idx, integers = (torch.arange(64) % 2).int(), {"bits": 4, "group_size": 32}
    scheme = {"weights": {"num_bits": 4, "group_size": 32, "symmetric": False}}
    state = list(b'{"shape": [8, 64], "blocksize": 64}')
    methods: list[tuple[dict[str, Any], dict[str, torch.Tensor]]] = [
        (
            {"quant_method": "gptq"} | integers,
            groups | {"qweight": ones(words, 8, 8), "g_idx": g_idx},
        ),
        ({"quant_method": "awq"} | integers, groups | {"qweight": ones(words, 64, 1)}),
        (
            {"quant_method": "mlx"} | integers,
            {"weight": ones(torch.uint32, 8, 8)}
            | {name: ones(half, 8, 2) for name in ["scales", "biases"]},
        ),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"a": scheme}},
            {"weight_packed": ones(words, 8, 8), "weight_shape": torch.tensor([8, 64])}
            | {"weight_scale": ones(half, 8, 2), "weight_zero_point": ones(words, 1, 2)},
        ),
        (
            {"quant_method": "fp8", "weight_block_size": [4, 32]},
            {"weight": ones(fp8, 8, 64), "weight_scale_inv": ones(half, 2, 2)},
        ),
        (
            {"quant_algo": "NVFP4"},
            {"weight": ones(octets, 8, 32), "weight_scale": ones(fp8, 8, 4)}
            | {"weight_scale_2": ones(half, 1)},
        ),
        (
            {"quant_method": "mxfp4"},
            {"weight_blocks": ones(octets, 8, 2, 16), "weight_scales": ones(octets, 8, 2)},
        ),
        (
            {"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "nf4"},
            {"weight": ones(octets, 256, 1), "weight.absmax": ones(half, 8)}
            | {"weight.quant_map": get_4bit_type("nf4", device="cpu")}
            | {"weight.quant_state.bitsandbytes__nf4": torch.tensor(state, dtype=octets)},
        ),
    ]
    for settings, parts in methods:
        down = {f"model.layers.0.mlp.down_proj.{name}": part for name, part in parts.items()}
        yield json.dumps(settings).encode() + b"\n" + safetensors.torch.save(plain | down)


def items() -> Iterator[bytes]:
    def head(path: str, lines: int) -> bytes:
        return b"".join((TASKS / path).read_bytes().splitlines(keepends=True)[:lines])

    with zipfile.ZipFile(TASKS / "own/sample.xlsx") as sample:
        needed = [name for name in sample.namelist() if not re.search("theme|docProps", name)]
        yield b"\0" + archive(b"ZIP", {name: sample.read(name) for name in needed})
    yield b"\0" + (TASKS / "own/sample.xlsx").read_bytes()
    table = (
        'Title\nid,context,answer,choice1,choice2,scoring,stop,max_tokens\n1,"a\n",b,b,c,mean,.,8'
    )
    yield from (b"\0" + table.replace(",", "\t").encode(code) for code in ["utf-8", "utf-16"])
    yield b"\0" + table.encode()
    for task in ["digit-matrices", "counterfactual"]:
        yield b"\0" + corvid("export", task, "--limit", "2").encode()
    item = {"context": "a", "answer": ["b", "c"], "choices": ["b", "d"], "A": 1, "B": 2}
    example = {"input": "a", "target": ["b"], "target_scores": {"b": 1, "c": 0}}
    for document in [[item, item], {"task_prefix": "a", "examples": [example]}]:
        yield b"\0" + json.dumps(document, indent=1).encode()
    yield b"\x01" + head("verbal_analogies/two_choice.csv", 4)
    yield b"\x02" + head("verbal_analogies/five_pair.csv", 4)
    stories = "Base,Literally similar story,Mere-Appearance Match,True Analogy Story,"
    yield b"\x03" + (stories + "False Analogy Story" + "\nA.,B.,C.,D.,E." * 3).encode()
    yield b"\x04" + head("thematic/items.jsonl", 2)


def replies() -> Iterator[bytes]:
    exported = exports()
    for pick, own in enumerate(exported.values()):
        right = [item["answer"] for item in own]
        for texts in [right, ["```python\nprint(1)\n```", f"<think>?</think> So: {right[0]}."]]:
            yield bytes([pick, 0]) + "\0".join(texts).encode()
    yield bytes([list(exported).index("thematic"), 0]) + SCORES.encode()
    tags = ["example"] * 4 + ["anti_example"] * 20
    entries = "".join(f"<{tag}>{number}. thing {number}</{tag}>" for number, tag in enumerate(tags))
    themes = [f"<theme>{theme}</theme>" for theme in "ab"]
    yield b"\xff\0" + "\0".join([*themes, entries, entries, SCORES, SCORES]).encode()


def answers() -> Iterator[bytes]:
    def npz(**values: Any) -> bytes:
        return archive(b"ZIP", {f"{key}.npy": npy(value) for key, value in values.items()})

    exported = exports()
    for task, own in exported.items():
        lines = [{"id": item["id"], "response": item["answer"], "choice": "a"} for item in own]
        yield f"{task} a.jsonl\n".encode() + "\n".join(map(json.dumps, lines)).encode()
        scores = [{"token_logprobs": [-1.0]}] * len(own[0].get("choices", []))
        yield f"{task} a.json\n".encode() + json.dumps([lines[0] | {"choices": scores}]).encode()
    letters = [{"stimulus": "BBC"[place % 3], "response": "m"} for place in range(24)]
    block = [entry | {"target": "-m-"[place % 3]} for place, entry in enumerate(letters)]
    yield b"n-back/verbal a.json\n" + json.dumps({"1back_0": block}).encode()
    marks = b"prob_ID,correct_pred,analogy_vs_similarity,correct_AB\n1,1,0,0\n1,0,1,1\n2,1,1,0"
    yield b"story-analogies a.csv\n" + marks
    yield b"thematic a.tar.gz\n" + archive(b"TAR", {"a/pick_response_1.txt": SCORES.encode()})
    yield b"letter-strings a.npz\n" + npz(all_prob_type_responses=[["a]"]] * 28)
    yield b"counterfactual int1.npz\n" + npz(ind_trial_results=[[True]] * 6)
    yield b"counterfactual int1_succ.npz\n" + npz(prob_type_responses=["a"], prob_type_correct=[1])
    yield b"counterfactual/comprehension a.npz\n" + npz(all_responses=["+1"], all_int=["+1"])
    task = "digit-matrices/easy-to-hard"
    subtypes = [item["id"].partition("-")[2] for item in exported[task]]
    texts, right = ({subtype: [value] for subtype in subtypes} for value in ["1]", True])
    kept = npz(all_gen_pred=texts, all_gen_correct_pred=right, all_MC_correct_pred=right)
    yield f"{task} a.npz\n".encode() + kept


def events() -> Iterator[bytes]:
    chunks = [
        {"choices": [{"delta": {"content": "a"}}]},
        {"choices": [{"text": "b", "finish_reason": "length"}], "system_fingerprint": "c"},
        {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}},
    ]
    stream = "".join(f": ping\r\ndata: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode()
    yield from [stream + b"data: [DONE]\n", stream + b'data:{"error": 1}\n', b'{\n"choices": []}']


def headers() -> Iterator[bytes]:
    yield from [b"../cache/x?etag=1", b"//cdn.test/x", b'"api";r=0;t=55', b"55"]
    yield from [b"Sun, 06 Nov 1994 08:49:37 GMT", b"socks5://a:b@proxy.test:1080"]
    yield b".hub.test,192.0.2.0/25,[::1]:80"


def dictionary(patterns: list[str]) -> str:
    """The short strings in the source files, which are mostly what a parser looks for."""
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    texts = [file.read_text().partition("mod tests {")[0] for file in files]
    words = {word for text in texts for word in re.findall(r'"([ !#-\[\]-z|]{2,40})"', text)}
    return "".join(f'"{word}"\n' for word in sorted(words))


def main() -> None:
    for target, sources in [
        (answers, ["tasks/src/recorded.rs", "tasks/src/*/authors.rs"]),
        (arrays, ["tasks/src/files/npz.rs", "tasks/src/files/pickle.rs"]),
        (events, ["src/backends/served/events.rs"]),
        (gguf, ["models/src/gguf/*.rs", "models/src/tokenizer/*.rs", "models/src/rotary.rs"]),
        (headers, ["hub/src/http/*.rs"]),
        (items, ["tasks/src/own/*.rs", "tasks/src/verbal_analogies/analogy.rs"]),
        (quantized, ["models/src/quantized/*.rs", "models/src/quantized/*/*.rs"]),
        (replies, ["tasks/src/*/*.rs", "tasks/src/thematic/forge/replies.rs"]),
        (template, ["models/src/chat/*.rs", "models/src/chat/jinja/*.rs"]),
        (vocabulary, ["models/src/tokenizer/*.rs"]),
        (weights, ["models/src/checkpoint/*.rs"]),
    ]:
        folder = Path(sys.argv[2]) / target.__name__
        folder.mkdir(parents=True, exist_ok=True)
        folder.with_suffix(".dict").write_text(dictionary(sources))
        for number, seed in enumerate(target()):
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
