"""Runs real packages with and without `clmem run`, and compares results, time and memory.

    pip install pyFAI reikna gputools pyclesperanto-prototype loopy boxtree
    python benchmarks/packages.py [--runs N] [package ...]

The work is in workloads.py, and PYOPENCL_CTX chooses the device. Times and peaks are medians over
the runs. The peak is the process's resident memory on a CPU, and the memory in use above the idle
level on an NVIDIA GPU, which nothing else should be using.

The exit status is 1 if any result differs, or if clmem serves under 95% of the bytes that it may.
"""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

import pyopencl as cl
import workloads

MIN_SHARE = 0.95
# Requests that clmem may not serve, which do not count against its share.
EXEMPT = {"USE_HOST_PTR", "ALLOC_HOST_PTR", "images", "a context of several devices"}
AMOUNT = r"([\d,]+) requests? for .+? \(([\d,]+) bytes?\)"
SERVED = re.compile(rf"^clmem: served {AMOUNT}\.$", re.MULTILINE)
LEFT = re.compile(rf"^clmem: left to the driver {AMOUNT}: (.+)\.$", re.MULTILINE)
# stdbuf keeps samples from waiting in a buffer, where they would be lost at the end.
NVIDIA_SMI = "stdbuf -oL nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits -lms 10"


class Run(NamedTuple):
    sha256: str
    seconds: float
    peak_mib: float
    stderr: str


def number(text):
    return int(text.replace(",", ""))


def served(stderr):
    """Return the requests that clmem served, and their share of the bytes that it may serve."""
    summary = SERVED.search(stderr)
    if summary is None:
        sys.exit(f"{stderr}\n`clmem run` printed no summary.")
    requests, size = map(number, summary.groups())
    left = sum(number(size) for _, size, reason in LEFT.findall(stderr) if reason not in EXEMPT)
    return requests, size / (size + left) if size else 0.0


def run_python(arguments):
    command = [sys.executable, *arguments]
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as child:
            stdout = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        errors.seek(0)
        stderr = errors.read()
    if status:
        sys.exit(f"{stderr}\n{' '.join(command)}: exit status {os.waitstatus_to_exitcode(status)}")
    report = json.loads(stdout.splitlines()[-1])
    return Run(report["sha256"], report["seconds"], usage.ru_maxrss / 1024, stderr)


def run_sampling_gpu(arguments):
    with subprocess.Popen(NVIDIA_SMI.split(), stdout=subprocess.PIPE, text=True) as sampler:
        with ThreadPoolExecutor(1) as reader:
            try:
                idle = int(sampler.stdout.readline())
                peak = reader.submit(max, map(int, sampler.stdout), default=idle)
                run = run_python(arguments)
            finally:
                sampler.terminate()
    return run._replace(peak_mib=peak.result() - idle)


def compare(name, run, runs):
    """Print one package's row, and return whether it passes."""
    script = [workloads.__file__, name]
    # The first run fills the kernel caches.
    expected = run(script).sha256
    pairs = [(run(script), run(["-m", "clmem", "run", *script])) for _ in range(runs)]
    plain, pooled = zip(*pairs, strict=True)
    same = all(each.sha256 == expected for each in plain + pooled)
    requests, share = min((served(each.stderr) for each in pooled), key=lambda pair: pair[1])
    seconds = median(each.seconds for each in plain)
    cells = [
        f"{name} {importlib.metadata.version(name)}",
        "same" if same else "DIFFERENT",
        f"{requests:,}",
        f"{share:.1%}",
        f"{seconds:.2f}",
        f"{median(each.seconds for each in pooled) / seconds:.2f}",
        f"{median(each.peak_mib for each in plain):,.0f}",
        f"{median(each.peak_mib for each in pooled):,.0f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    if any(each.sha256 != expected for each in plain):
        print(f"{name}'s results vary even without clmem.", file=sys.stderr)
    return same and share >= MIN_SHARE


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("packages", nargs="*", help=f"default: {' '.join(workloads.WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=3, help="pairs of runs (default: 3)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    names = options.packages or list(workloads.WORKLOADS)
    for name in names:
        if name not in workloads.WORKLOADS:
            parser.error(f"there is no workload for {name}")
        try:
            importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            parser.error(f"{name} is missing: pip install {name}")
    device = workloads.chosen_device()
    if device.type & cl.device_type.CPU:
        run = run_python
    elif "NVIDIA" in device.vendor and len(device.platform.get_devices()) == 1:
        run = run_sampling_gpu
    else:
        parser.error("memory can be measured only on a CPU, or on a machine's only NVIDIA GPU")
    print(f"{device.name.strip()}, pyopencl {cl.VERSION_TEXT}\n")
    print(
        "| Package | Results | Requests served | Share of bytes served | Seconds without "
        "| Time, with / without | Peak MiB without | Peak MiB with |"
    )
    print("|---|---|---:|---:|---:|---:|---:|---:|", flush=True)
    passes = [compare(name, run, options.runs) for name in names]
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
