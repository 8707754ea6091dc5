#!/usr/bin/env bash
# Builds the CUDA program and the kernel tests, and packs them with the proof as ARCHIVE. It needs
# no GPU and no CUDA toolkit. On the GPU's machine: tar xf ARCHIVE && python3 corvid-proof/prove.py OUT
set -euo pipefail
archive=$(realpath "${1:?usage: pack.sh ARCHIVE.tar.gz}")
cd "$(dirname "$0")/../.."

pack=$(mktemp -d)/corvid-proof
trap 'rm -r "$(dirname "$pack")"' EXIT
mkdir "$pack"

# This takes the place of cargo's arguments, and prints the path of the one program that matches.
built() {
    local name=$1 && shift
    cargo "$@" --release --locked --features cuda --message-format json-render-diagnostics |
        grep -oP '"executable":"\K[^"]*/'"$name"'(?=")'
}
strip -o "$pack/corvid" "$(built corvid build --bin corvid)"
strip -o "$pack/kernel-tests" "$(built 'corvid_kernels-\w+' test --no-run -p corvid-kernels --lib)"
cp -r kernels/src/cuda/source benches/gpu/*.py benches/shapes.py benches/workloads/mc.jsonl "$pack"
tar czf "$archive" -C "$pack/.." corvid-proof

mib=$(($(stat -c %s "$archive") >> 20))
echo "$archive has $mib MiB"
[ "$mib" -lt 40 ]
