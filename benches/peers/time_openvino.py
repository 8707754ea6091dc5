#!/usr/bin/env python3
"""Keep a GGUF loaded in OpenVINO GenAI, and print its seconds for each line of standard input.

A line holds the tokens to prefill and the tokens to decode, of which one is 0.
"""

import argparse
import sys
import time

import numpy as np
import openvino
import openvino_genai

# Every vocabulary has these ids, and which of them a prompt holds does not change its cost.
TOKEN_IDS = (100, 30_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf")
    parser.add_argument("threads", type=int)
    args = parser.parse_args()
    pipeline = openvino_genai.LLMPipeline(args.gguf, "CPU", INFERENCE_NUM_THREADS=args.threads)
    draw = np.random.default_rng(0)

    def seconds(prefill: int, decode: int) -> float:
        # The pipeline caches prefixes, so each prompt is new.
        ids = openvino.Tensor(draw.integers(*TOKEN_IDS, (1, max(prefill, 1)), dtype=np.int64))
        start = time.perf_counter()
        result = pipeline.generate(ids, max_new_tokens=decode + 1, ignore_eos=True, do_sample=False)
        whole = time.perf_counter() - start
        return float(result.perf_metrics.get_tpot().mean) * decode / 1000 if decode else whole

    warm = set()
    for line in sys.stdin:
        prefill, decode = map(int, line.split())
        # Kernels are compiled for the shapes that they meet.
        if line not in warm:
            seconds(prefill, decode)
            warm.add(line)
        print(f"seconds {seconds(prefill, decode)}", flush=True)


if __name__ == "__main__":
    main()
