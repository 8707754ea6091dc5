"""Write a GGUF that holds every quantized type, and its twin in f32, to FOLDER/gguf/types.

Usage: weight_types.py FOLDER, after ggufs.py and with `llama-quantize` on the PATH.
`weight_types.py --sources` writes what the kernels keep of the `gguf` package: the grids of the IQ
types, and a checksum of each type's expansion.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, GGUFWriter, quants
from numpy.typing import NDArray

KERNELS = Path(__file__).resolve().parents[2] / "kernels/src"
GRIDS = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
TYPES = [
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *(*GRIDS, "IQ1_M", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"),
]
# So many blocks use every entry of the largest grid.
BLOCKS = 2048


def noise(count: int) -> NDArray[np.uint8]:
    """The top byte of each number's cube, times an odd factor. The Rust test makes the same."""
    numbers = np.arange(count, dtype=np.uint64)
    return ((numbers**3 * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(56)).astype(np.uint8)


def checksum(name: str) -> int:
    """Each weight's bits times its place. A zero, and what is not finite, count as nothing."""
    dtype = GGMLQuantizationType[name]
    with np.errstate(all="ignore"):
        weights = quants.dequantize(noise(BLOCKS * GGML_QUANT_SIZES[dtype][1]), dtype)
    bits = np.where(np.isfinite(weights) & (weights != 0), weights.view(np.uint32), 0)
    return int((bits.astype(np.uint64) * np.arange(1, bits.size + 1, dtype=np.uint64)).sum())


def write_sources() -> None:
    for name in GRIDS:
        quant = getattr(quants, name)
        quant.init_grid()
        quant.grid.astype(np.int8).tofile(KERNELS / f"formats/grids/{name.lower()}.bin")
    lines = [f"{name.lower()} {checksum(name)}\n" for name in TYPES]
    (KERNELS / "tests/expansions.txt").write_text("".join(lines))


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_even_importance(model: Path, file: Path) -> None:
    """The smallest types need an importance matrix. In this one every input counts the same."""
    writer = GGUFWriter(file, "imatrix")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for tensor in GGUFReader(model).tensors:
        if len(tensor.shape) == 2 and tensor.name.startswith("blk."):
            writer.add_tensor(f"{tensor.name}.in_sum2", np.ones((1, tensor.shape[0]), np.float32))
            writer.add_tensor(f"{tensor.name}.counts", np.ones((1, 1), np.float32))
    finish(writer)


def copy_metadata(reader: GGUFReader, file: Path) -> GGUFWriter:
    writer = GGUFWriter(file, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture", "general.file_type")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    return writer


def write_dequantized(quantized: Path, file: Path) -> None:
    reader = GGUFReader(quantized)
    writer = copy_metadata(reader, file)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, quants.dequantize(tensor.data, tensor.tensor_type))
    finish(writer)


def write_scaled(quantized: Path, file: Path, twin: Path) -> None:
    """The NVFP4 tensor gets the two scales that the converter writes for a ModelOpt checkpoint."""
    reader, factor = GGUFReader(quantized), np.array([0.25], np.float32)
    scaled, plain = copy_metadata(reader, file), copy_metadata(reader, twin)
    for tensor in reader.tensors:
        weights = quants.dequantize(tensor.data, tensor.tensor_type)
        scaled.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
        if tensor.tensor_type == GGMLQuantizationType.NVFP4:
            weights = weights * factor
            for ending in ("scale", "input_scale"):
                scaled.add_tensor(tensor.name.replace("weight", ending), factor)
        plain.add_tensor(tensor.name, weights)
    finish(scaled)
    finish(plain)


def main(root: Path) -> None:
    full, folder = root / "gguf/mixes/wide.gguf", root / "gguf/types"
    folder.mkdir(exist_ok=True)
    importance, mixed = folder / "importance.gguf", folder / "mixed.gguf"
    write_even_importance(full, importance)
    command: list[str | Path] = ["llama-quantize", "--imatrix", importance]
    for index, name in enumerate(TYPES):
        layer, part = index // 2, ["ffn_up", "ffn_down"][index % 2]
        command += ["--tensor-type", rf"blk\.{layer}\.{part}={name}"]
    command += ["--token-embedding-type", "IQ3_S", full, mixed, "Q8_0"]
    subprocess.run(command, check=True, capture_output=True)
    assert {tensor.tensor_type.name for tensor in GGUFReader(mixed).tensors} == {"F32", *TYPES}
    write_dequantized(mixed, folder / "dequantized.gguf")
    write_scaled(mixed, folder / "scaled.gguf", folder / "scaled-dequantized.gguf")


if __name__ == "__main__":
    if sys.argv[1] == "--sources":
        write_sources()
    else:
        main(Path(sys.argv[1]).resolve())
