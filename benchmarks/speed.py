"""Times detection and training on the CPU beside torchvision, ONNX Runtime and OpenVINO.

Usage: python -m benchmarks.speed IMAGE_DIR [NETWORK...] [--skip_onnx]
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.workload import MASK_NETWORK, MATRIX_SIZE, NETWORKS

ROUNDS = 2  # the engines alternate, so that drift in the machine affects all of them
ENGINES, ONNX_ENGINES = ("tfrcnn", "torchvision"), ("onnxruntime", "openvino")
PACKAGES = ("tensorflow", "keras", "torch", "torchvision", "onnxruntime", "openvino")
HEADER = "| task | network | engine | seconds | quartiles | tfrcnn's factor | peak MB |\n"
HEADER += "|---" * 7 + "|"


def run_engine(*arguments):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return run_module("engines", *arguments)


def run_module(name, *arguments):
    """Runs a module of this package in a new process, and returns the JSON that it prints last."""
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr[-2000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def compare_engines(engines, task, network, *directories):
    """Prints a row for each engine. The first is the baseline."""
    seconds, peaks = {engine: [] for engine in engines}, {}
    for engine in engines * ROUNDS:
        result = run_engine(f"create_{engine}_{task}", network, *directories)
        seconds[engine] += result["seconds"]
        peaks[engine] = f"{result['peak_mb']:.0f}"
    for engine, times in seconds.items():
        low, median, high = np.quantile(times, [0.25, 0.5, 0.75])
        ratio = median / statistics.median(seconds[engines[0]])
        timing = f"{median:.3f} | {low:.3f} to {high:.3f} | {ratio:.2f}"
        print(f"| {task} | {network} | {engine} | {timing} | {peaks[engine]} |", flush=True)


def print_machine(image_dir):
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    features = [flag for flag in ("avx2", "avx512f", "avx512_bf16") if flag in info]
    seconds = run_engine("create_matrix_product", None, image_dir, ".")["seconds"]
    gigaflops = 2 * MATRIX_SIZE**3 / statistics.median(seconds) / 1e9
    print(f"{name[1] if name else platform.processor()} ({', '.join(features)})")
    print(f"A large float32 matrix product runs at {gigaflops:.0f} GFLOP/s.")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES), end="\n\n")


def main(image_dir, networks, skip_onnx):
    if not any(Path(image_dir).rglob("*.jpg")):
        sys.exit(f"No .jpg in {image_dir}. Run make bench PHOTOS=DIRECTORY")
    print_machine(image_dir)
    print(HEADER)
    for network in networks or (*NETWORKS, MASK_NETWORK):
        uses_onnx = not skip_onnx and network != MASK_NETWORK
        with tempfile.TemporaryDirectory() as work_dir:
            arguments = network, image_dir, work_dir
            run_engine("write_export", *arguments)
            if uses_onnx:
                run_engine("write_onnx", *arguments)
            compare_engines(ENGINES + ONNX_ENGINES if uses_onnx else ENGINES, "detect", *arguments)
            compare_engines(ENGINES, "train", *arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_dir")
    parser.add_argument("networks", nargs="*", choices=(*NETWORKS, MASK_NETWORK))
    parser.add_argument("--skip_onnx", action="store_true", help="without the two ONNX runtimes")
    main(**vars(parser.parse_args()))
