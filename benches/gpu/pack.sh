#!/usr/bin/env bash
# Builds the CUDA program and the kernel tests, and packs them with the proof as ARCHIVE. It needs
# no GPU and no CUDA toolkit. On the GPU's machine: tar xf ARCHIVE && python3 corvid-proof/prove.py OUT
set -euo pipefail
archive=$(realpath "${1:?usage: pack.sh ARCHIVE.tar.gz [CARGO_OPTIONS]}")
cd "$(dirname "$0")/../.."

pack=$(mktemp -d)/corvid-proof
trap 'rm -r "$(dirname "$pack")"' EXIT
mkdir "$pack"

built=$(cargo test --no-run --release --locked --features cuda --lib --test cuda "${@:2}" --message-format json-render-diagnostics)
program() { grep -oP '"executable":"\K[^"]*/'"$1"'(?=")' <<<"$built"; }
strip -o "$pack/corvid" "$(program corvid)"
strip -o "$pack/kernel-tests" "$(program 'corvid_kernels-\w+')"
cp -r kernels/src/cuda/source benches/gpu/*.py benches/shapes.py benches/workloads/mc.jsonl "$pack"
tar czf "$archive" -C "$pack/.." corvid-proof

mib=$(($(stat -c %s "$archive") >> 20))
echo "$archive has $mib MiB"
[ "$mib" -lt 40 ]
