#!/usr/bin/env python3
"""Compile our CUDA kernels with NVRTC, as Corvid does at run time, and assemble them with ptxas.

Needs no GPU. Fails on a warning, or if any kernel spills registers or uses a stack.
"""

import argparse
import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "kernels/src/cuda/source"
TARGETS = [75, 80, 90]
MACROS = ["QUERY_HEADS", "KV_HEADS", "HEAD_SIZE", "HALF_KV"]
SHAPES = {
    "Llama-3.1-8B": (32, 8, 128, 1),
    "Llama-3.1-8B, f32": (32, 8, 128, 0),
    "Vicuna-7B": (32, 32, 128, 1),
    "Gemma-2-9B": (16, 8, 256, 1),
    "Gemma-2-9B, f32": (16, 8, 256, 0),
    "Phi-3-mini": (32, 32, 96, 1),
    "SmolLM2-135M": (9, 3, 64, 1),
}


def source(shape: tuple[int, ...]) -> str:
    macros = [f"#define {name} {value}\n" for name, value in zip(MACROS, shape, strict=True)]
    files = sorted(SOURCES.glob("*.cu"), key=lambda file: (file.stem != "common", file))
    return "".join(macros + [file.read_text() for file in files])


def to_ptx(nvrtc: ctypes.CDLL, text: str, target: int) -> bytes:
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, buffer)
        return buffer.value

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), None, 0, None, None)
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture=compute_{target}".encode())
    status = nvrtc.nvrtcCompileProgram(program, 1, options)
    log = fetch("ProgramLog").decode()
    if status != 0 or log.strip():
        raise SystemExit(f"NVRTC gave status {status} for sm_{target}:\n{log}")
    return fetch("PTX")


def registers(ptxas: Path, ptx: bytes, target: int) -> dict[str, int]:
    with tempfile.NamedTemporaryFile(suffix=".ptx") as file:
        Path(file.name).write_bytes(ptx)
        command = [str(ptxas), "-v", f"-arch=sm_{target}", "-o", os.devnull, file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    used = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", done.stderr, re.DOTALL)
    clean = done.stderr.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    if done.returncode != 0 or not used or clean != len(used):
        raise SystemExit(f"ptxas failed or spilled for sm_{target}:\n{done.stderr}")
    return {kernel: int(count) for kernel, count in sorted(used)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolkit", type=Path, help="a folder with bin/ptxas and lib/libnvrtc.so.*")
    toolkit = parser.parse_args().toolkit
    nvrtc = ctypes.CDLL(str(min(toolkit.glob("lib*/libnvrtc.so.*"))))
    for name, shape in SHAPES.items():
        for target in TARGETS:
            used = registers(toolkit / "bin/ptxas", to_ptx(nvrtc, source(shape), target), target)
            print(f"{name}, sm_{target}: no spills; registers {used}", flush=True)


if __name__ == "__main__":
    main()
