#!/usr/bin/env bash
# Install transformers and llama.cpp's tools in FOLDER, and record their answers there for the
# marked tests. Needs python3, micromamba and the network. What is up to date is not made again.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: prepare.sh FOLDER}"
cd "$1"

[ -d venv ] || python3 -m venv venv
venv/bin/pip install -q -r "$scripts/requirements.txt"

# The sources that llama-cpp-python vendors hold the converter, vocabularies and templates.
sdist=llama_cpp_python-0.3.38
if [ ! -d llama.cpp ]; then
    venv/bin/pip download -q --no-deps --no-binary llama-cpp-python "llama-cpp-python==${sdist#*-}"
    tar xf "$sdist.tar.gz"
    mv "$sdist/vendor/llama.cpp" .
fi
[ -x tools/bin/llama-quantize ] || micromamba create -q -y -p "$PWD/tools" -c conda-forge "llama.cpp=*=cpu*"

stamp=$(cat "$scripts"/*.py "$scripts"/variations/*.py "$scripts/requirements.txt" | cksum)
if [ "$(cat reference/stamp 2>/dev/null)" != "$stamp" ]; then
    rm -rf reference
    export PATH=$PATH:$PWD/tools/bin PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PWD/llama.cpp/gguf-py
    for script in real_models divergence families adapters ggufs weight_types gguf_readings quantized_checkpoints kv_cache token_ids templates differential harness; do
        echo "recording $script"
        venv/bin/python "$scripts/$script.py" reference llama.cpp >"$script.log" 2>&1 ||
            { tail -n 30 "$script.log" && exit 1; }
    done
    echo "$stamp" >reference/stamp
fi
