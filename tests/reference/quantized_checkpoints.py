"""Write tiny quantized checkpoints to FOLDER/quantized, each packed by its format's own package.

A case has the folders `packed` and `twin`. The twin holds what that package dequantizes, in f32.
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import bitsandbytes.functional as bnb
import mlx.core as mx
import mlx_lm
import torch
from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from compressed_tensors import quantization as ct
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from families import CASES, Case, Tensors, edit_config, make_model, make_tokenizer, take_weights
from oracle import Json
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# It quantizes the checkpoint in a folder, and returns each matrix that it changed, dequantized.
Packer = Callable[[Path], Tensors]
# It takes a module's weight, and returns the module's new tensors and the dequantized weight.
PackMatrix = Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]

SIZES = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32}
# Its last group or block of 128 is partial.
RAGGED = {"intermediate_size": 192}


def rewrite(folder: Path, tensors: Tensors, settings: Json | None) -> None:
    save_file({k: v.contiguous() for k, v in tensors.items()}, folder / "model.safetensors")
    if settings:
        edit_config(folder, lambda config: config | {"quantization_config": settings})


def is_projection(name: str, tensor: torch.Tensor) -> bool:
    return tensor.dim() > 1 and (".layers." in name or ".h." in name) and ".gate." not in name


def pack_each(folder: Path, pack: PackMatrix, settings: Json | None) -> Tensors:
    """Quantize the layers' matrices, and the output layer if the settings say so."""
    tensors, twins = take_weights(folder), {}
    for name, weight in list(tensors.items()):
        is_output = name == "lm_head.weight" and bool(settings and settings.get("lm_head"))
        if is_projection(name, weight) or is_output:
            del tensors[name]
            # GPT-2 stores inputs by outputs.
            parts, twin = pack(weight.t() if ".h." in name else weight)
            twins[name] = twin.t() if ".h." in name else twin
            tensors = {name.removesuffix("weight") + k: v for k, v in parts.items()} | tensors
    rewrite(folder, tensors, settings)
    return twins


def ranges(weight: torch.Tensor, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the least and the largest weight of each tile."""
    largest = partial(torch.nn.functional.max_pool2d, kernel_size=(height, width), ceil_mode=True)
    return -largest(-weight.float()[None])[0], largest(weight.float()[None])[0]


def round_to_nearest(weight: torch.Tensor, bits: int, group: int) -> tuple[Any, ...]:
    """Return the weight as a module, with a scale and a zero point for each group."""
    low, high = ranges(weight, 1, group)
    scales = ((high - low) / (2**bits - 1)).half().float()
    linear = torch.nn.Linear(weight.shape[1], len(weight), bias=False)
    linear.weight.data = weight.float()
    return linear, scales, (-low / scales).round().int()


def gptq(folder: Path, bits: int = 4, group_size: int = 128, **settings: Any) -> Tensors:
    package = qlinear_torch if settings.get("checkpoint_format") == "gptq_v2" else qlinear_torch_zp

    def pack(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        outputs, inputs = weight.shape
        own_bits = 8 if settings.get("dynamic") and inputs > outputs else bits
        layer = package.QuantLinear(own_bits, group_size, inputs, outputs, bias=False)
        layer.device = "cpu"
        layer.pack(*round_to_nearest(weight, own_bits, layer.group_size), device="cpu")
        order = torch.randperm(inputs) if settings.get("desc_act") else torch.arange(inputs)
        layer.g_idx = (order // layer.group_size).int()
        parts = dict(layer.state_dict()) | {"g_idx": layer.g_idx}
        # AutoGPTQ saves a bias for every module.
        parts["bias"] = torch.zeros(outputs, dtype=torch.float16)
        # The reader gives no more outputs than there are inputs.
        pieces = [(first, min(outputs, first + inputs)) for first in range(0, outputs, inputs)]
        return parts, torch.cat([dequantize_outputs(layer, *own) for own in pieces], 1).t()

    stated = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "sym": False}
    return pack_each(folder, pack, stated | settings)


def dequantize_outputs(layer: Any, first: int, last: int) -> torch.Tensor:
    """Return what auto-round's reader makes of some outputs, as inputs by outputs."""
    part = type(layer)(layer.bits, layer.group_size, layer.infeatures, last - first, bias=False)
    words = slice(first * layer.bits // 32, last * layer.bits // 32)
    part.qweight, part.qzeros = layer.qweight[:, first:last], layer.qzeros[:, words]
    part.scales, part.g_idx = layer.scales[:, first:last].float(), layer.g_idx
    weights: torch.Tensor = part(torch.eye(layer.infeatures))
    return weights


def awq(folder: Path, group_size: int = 128) -> Tensors:
    def pack(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        linear, scales, zeros = round_to_nearest(weight, 4, group_size)
        layer = WQLinear_GEMM.from_linear(
            linear, 4, group_size, scales=scales.t(), zeros=zeros.t(), device="cpu"
        )
        twin = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group_size)
        return dict(layer.state_dict()), twin.t()

    settings = {"quant_method": "awq", "bits": 4, "version": "gemm", "zero_point": True}
    return pack_each(folder, pack, settings | {"group_size": group_size})


def calibrate(module: Any) -> None:
    """Give a module of compressed-tensors the scales that span its weights."""
    args, (rows, columns) = module.quantization_scheme.weights, module.weight.shape
    tile = args.block_structure or (
        rows if args.strategy == "tensor" else 1,
        args.group_size or columns,
    )
    low, high = ranges(module.weight.data, *tile)
    overall = None
    if hasattr(module, "weight_global_scale"):
        overall = generate_gparam(low.min(), high.max())
        module.weight_global_scale.data.copy_(overall)
    scale, zero = calculate_qparams(low, high, args, global_scale=overall)
    module.weight_scale.data.copy_(scale.view(module.weight_scale.shape))
    module.weight_zero_point.data.copy_(zero.view(module.weight_scale.shape))


def decompress(parts: Tensors, args: Any) -> torch.Tensor:
    """Do as the package's decompressors, but in f32."""
    scale, zero = parts["weight_scale"].float(), parts.get("weight_zero_point")
    levels = parts["weight" if "weight" in parts else "weight_packed"]
    if "weight_global_scale" in parts:
        levels = unpack_fp4_from_uint8(levels, len(levels), 2 * levels.shape[1], torch.float32)
    elif "weight_packed" in parts:
        levels = unpack_from_int32(levels, args.num_bits, parts["weight_shape"])
        if zero is not None:
            zero = unpack_from_int32(zero, args.num_bits, scale.shape, packed_dim=0)
    # As in the releases that had act-order, the columns are sorted by group and then put back.
    order = parts.get("weight_g_idx", torch.arange(levels.shape[1])).argsort(stable=True)
    if "weight_g_idx" in parts:
        levels = levels[:, order]
    overall = parts.get("weight_global_scale")
    weights: torch.Tensor = dequantize(levels, scale, zero, args, torch.float32, overall)
    return weights[:, order.argsort()]


def compressed(folder: Path, *presets: str, act_order: bool = False, **settings: Any) -> Tensors:
    """Quantize by one preset, or the attention by one and the MLP by another."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    targets = ["Linear"] if len(presets) == 1 else ["re:.*self_attn.*_proj", "re:.*mlp.*_proj"]
    groups = {
        f"group_{number}": ct.preset_name_to_scheme(preset, [target])
        for number, (preset, target) in enumerate(zip(presets, targets, strict=True))
    }
    config = ct.QuantizationConfig(config_groups=groups, ignore=["lm_head"], **settings)
    ct.apply_quantization_config(model, config)
    schemes = {}
    for name, module in model.named_modules():
        if hasattr(module, "weight_scale"):
            calibrate(module)
            schemes[name] = module.quantization_scheme.weights
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    tensors = {name: tensor.detach() for name, tensor in model.state_dict().items()}
    compressor.update_config(folder)
    twins = {}
    for name, args in schemes.items():
        if act_order:
            order = torch.randperm(int(tensors[f"{name}.weight_shape"][1]))
            tensors[f"{name}.weight_g_idx"] = (order // args.group_size).int()
        parts = {k.removeprefix(f"{name}."): v for k, v in tensors.items()}
        twins[f"{name}.weight"] = decompress(parts, args)
    rewrite(folder, tensors, None)
    return twins


def fp8(folder: Path, **settings: Any) -> Tensors:
    config = FineGrainedFP8Config(**settings)
    quantizer = SimpleNamespace(quantization_config=config)
    tensors, twins = take_weights(folder), {}
    for name, weight in list(tensors.items()):
        if is_projection(name, weight):
            parts = Fp8Quantize(quantizer).convert({name: weight})
            twins[name] = Fp8Dequantize(quantizer)._dequantize_one(*parts.values(), torch.float32)
            tensors |= parts
    rewrite(folder, tensors, config.to_dict())
    return twins


def modelopt(folder: Path, algorithm: str) -> Tensors:
    """ModelOpt does not import under this PyTorch, so compressed-tensors' work gets its layout."""
    twins, tensors = compressed(folder, algorithm), take_weights(folder)
    args = ct.preset_name_to_scheme(algorithm, ["Linear"]).weights
    for name in twins if algorithm == "NVFP4" else []:
        pairs = tensors[name] = tensors.pop(f"{name}_packed")
        factor = tensors[f"{name}_scale_2"] = 1 / tensors.pop(f"{name}_global_scale")[0]
        levels = unpack_fp4_from_uint8(pairs, len(pairs), 2 * pairs.shape[1], torch.float32)
        twins[name] = dequantize(levels, tensors[f"{name}_scale"].float() * factor, None, args)
    rewrite(folder, tensors, None)
    edit_config(folder, lambda config: config | {"quantization_config": None})
    settings = {"quant_algo": algorithm, "exclude_modules": ["lm_head"]}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    return twins


def nf4(folder: Path, nested: bool) -> Tensors:
    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=nested
    )
    model = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, device_map="cpu"
    )
    saved = folder.with_name("saved")
    model.save_pretrained(saved)
    shutil.copytree(saved, folder, dirs_exist_ok=True)
    shutil.rmtree(saved)
    twins = {}
    for name, weight in model.named_parameters():
        if state := getattr(weight, "quant_state", None):
            state.dtype = torch.float32
            twin = bnb.dequantize_4bit(weight.data, state)
            twins[name] = twin.t() if ".h." in name else twin
    return twins


def unstacked(module: str, weight: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield a module of MLX under transformers' names."""
    parent, is_experts, projection = module.partition("switch_mlp.")
    if not is_experts:
        yield f"{module}.weight", weight
        return
    if "block_sparse_moe" in parent:
        projection = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}[projection]
    for number, expert in enumerate(weight):
        yield f"{parent}experts.{number}.{projection}.weight", expert.clone()


def mlx(folder: Path, **options: Any) -> Tensors:
    def as_mlx_reads_it(config: Json) -> Json:
        experts = (
            {"num_experts": config["num_local_experts"]} if "num_local_experts" in config else {}
        )
        return config | experts | {"rope_theta": config["rope_parameters"]["rope_theta"]}

    source = folder.rename(folder.with_name("source"))
    edit_config(source, as_mlx_reads_it)
    mlx_lm.convert(str(source), str(folder), quantize=True, **options)
    settings = json.loads((folder / "config.json").read_text())["quantization"]
    stored = mx.load(str(folder / "model.safetensors"))
    twins: Tensors = {}
    for module in (name.removesuffix(".scales") for name in stored if name.endswith(".scales")):
        own = settings.get(module, settings)
        scales, biases = (stored[f"{module}.{x}"].astype(mx.float32) for x in ["scales", "biases"])
        twin = mx.dequantize(
            stored[f"{module}.weight"], scales, biases, own["group_size"], own["bits"]
        )
        twins |= dict(unstacked(module, torch.tensor(twin.tolist())))
    # The experts' names are right if each is near the weight that it came from.
    original = load_file(source / "model.safetensors")
    assert all((twin - original[name]).std() < 0.6 * twin.std() for name, twin in twins.items())
    shutil.rmtree(source)
    return twins


def by_layer(path: str, _: Any) -> Json | bool:
    """Give MLX's modules every width and size of group, and leave one as it is."""
    bits = {"q_proj": 2, "k_proj": 3, "v_proj": 5, "o_proj": 6, "down_proj": 8}
    if own := bits.get(path.rpartition(".")[2]):
        return {"bits": own, "group_size": 32 if ".0." in path else 128}
    return "1.mlp.up_proj" not in path


def mxfp4(folder: Path) -> Tensors:
    """transformers packs these only on a GPU, so the blocks are random."""
    tensors, twins = take_weights(folder), {}
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        scales = torch.randint(119, 123, shape, dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        twins[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    rewrite(folder, tensors, {"quant_method": "mxfp4"})
    return twins


@dataclass(frozen=True)
class Quantized:
    pack: Packer
    base: str = "llama3"
    config: Json = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16


def case(pack: Callable[..., Tensors], *arguments: Any, **options: Any) -> Packer:
    return lambda folder: pack(folder, *arguments, **options)


FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
TIED = {"tie_word_embeddings": True}

QUANTIZED = {
    "gptq": Quantized(gptq),
    "gptq-v2": Quantized(case(gptq, 4, 32, checkpoint_format="gptq_v2", lm_head=True)),
    "gptq-act-order": Quantized(case(gptq, 4, 64, desc_act=True, lm_head=True)),
    "gptq-act-order-ragged": Quantized(case(gptq, desc_act=True), config=RAGGED),
    "gptq-act-order-experts": Quantized(case(gptq, 4, 32, desc_act=True), "mixtral"),
    "gptq-act-order-fused": Quantized(case(gptq, 4, 32, desc_act=True), "phi3"),
    "gptq-by-row": Quantized(case(gptq, 8, -1), "qwen2"),
    "gptq-2-bits": Quantized(case(gptq, 2, 64)),
    "gptq-3-bits": Quantized(case(gptq, 3, 64), "glm4"),
    "gptq-dynamic": Quantized(case(gptq, dynamic={"+:.*down_proj": {"bits": 8}})),
    "gptq-gpt2": Quantized(gptq, "gpt2"),
    "awq": Quantized(awq),
    "awq-experts": Quantized(case(awq, 64), "qwen3-moe"),
    "w4a16": Quantized(case(compressed, "W4A16")),
    "w4a16-asymmetric": Quantized(case(compressed, "W4A16_ASYM"), dtype=torch.float32),
    "w4a16-act-order": Quantized(case(compressed, "W4A16_ASYM", act_order=True)),
    "w8a16-and-w3a16": Quantized(case(compressed, "W8A16", "W3A16")),
    "w8a8": Quantized(case(compressed, "W8A8"), "phi3"),
    "fp8-by-tensor": Quantized(case(compressed, "FP8", kv_cache_scheme=FP8_CACHE)),
    "fp8-by-row": Quantized(case(compressed, "FP8_DYNAMIC")),
    "fp8-by-block": Quantized(case(compressed, "FP8_BLOCK"), config=RAGGED),
    "nvfp4": Quantized(case(compressed, "NVFP4")),
    "nvfp4-and-fp8": Quantized(case(compressed, "FP8_DYNAMIC", "NVFP4A16"), config=RAGGED),
    "fp8-method-by-tensor": Quantized(case(fp8, weight_block_size=None)),
    "fp8-method-by-block": Quantized(case(fp8, weight_block_size=(32, 64))),
    "fp8-method-stacked-experts": Quantized(
        case(fp8, weight_block_size=(64, 128), scale_fmt="ue8m0"), "mixtral-fused"
    ),
    "modelopt-nvfp4": Quantized(case(modelopt, "NVFP4")),
    "modelopt-fp8": Quantized(case(modelopt, "FP8")),
    "nf4": Quantized(case(nf4, nested=False), "gpt2"),
    "nf4-nested": Quantized(case(nf4, nested=True), config={"intermediate_size": 160}),
    "mlx": Quantized(mlx, config=TIED),
    "mlx-by-layer": Quantized(case(mlx, quant_predicate=by_layer), dtype=torch.float16),
    "mlx-experts": Quantized(mlx, "qwen3-moe"),
    "mlx-mixtral": Quantized(case(mlx, q_bits=8, q_group_size=32), "mixtral"),
    "mxfp4": Quantized(mxfp4, "gpt-oss"),
}


def write_case(quantized: Quantized, folder: Path) -> None:
    base, packed, twin = CASES[quantized.base], folder / "packed", folder / "twin"
    sizes = {"n_embd": 128} if base.model_type == "gpt2" else SIZES
    if "moe_intermediate_size" in base.config:
        sizes = sizes | {"moe_intermediate_size": 64}
    small = Case(base.model_type, base.config | sizes | quantized.config, scale=0.1)
    tokenizer = make_tokenizer("bytes")
    model, _ = make_model(small, tokenizer, seed=0)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(quantized.dtype).save_pretrained(twin, save_original_format=base.original_format)
    tokenizer.save_pretrained(twin)
    shutil.copytree(twin, packed)
    torch.manual_seed(0)
    tensors, dequantized = take_weights(twin), quantized.pack(packed)
    assert dequantized and all(v.shape == tensors[k].shape for k, v in dequantized.items())
    assert all(weight.dtype == torch.float32 for weight in dequantized.values())
    rewrite(twin, tensors | dequantized, None)


def main(root: Path) -> None:
    for name, quantized in QUANTIZED.items():
        print(name, flush=True)
        write_case(quantized, root / "quantized" / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
