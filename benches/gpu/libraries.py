"""Finds CUDA's libraries and tools, in a toolkit or in the environment of PyTorch."""

import os
import site
from pathlib import Path

# NVRTC loads its builtins by itself, so their folder must be on the path too.
LIBRARIES = ["libcublas.so*", "libnvrtc.so*", "libnvrtc-builtins.so*"]


def roots() -> list[Path]:
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    toolkits = [*named, Path("/usr/local/cuda"), *sorted(Path("/usr/local").glob("cuda-*"))[::-1]]
    packages = [Path(folder) for folder in [*site.getsitepackages(), site.getusersitepackages()]]
    return toolkits + [own for folder in packages for own in sorted(folder.glob("nvidia/*"))]


def environment() -> dict[str, str]:
    """Returns this one, with whatever was found after the paths that it has."""
    folders = [root / name for root in roots() for name in ("lib64", "lib")]
    found = [next((own for own in folders if any(own.glob(name))), None) for name in LIBRARIES]
    tools = [root / "bin" for root in roots() if (root / "bin").is_dir()]
    changed = dict(os.environ)
    for variable, paths in (("LD_LIBRARY_PATH", found), ("PATH", tools)):
        added = [str(path) for path in dict.fromkeys(paths) if path]
        changed[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), *added]))
    return changed
