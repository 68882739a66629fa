"""Time the main jobs, or any others, beside their peers, and print a Markdown table.

Needs Linux, the `bench` extra, and lrsnash (Debian: lrslib). Each case runs in a separate
process, to isolate its peak memory. To include RobustBench's corruption table, set ROBUSTBENCH
to the absolute path of its directory model_info/cifar10/corruptions. To include the voice-spoofing
row, set ASVSPOOF to a file of ASVspoof 2019 LA scores: id, kind, label and score.
"""

import argparse
import contextlib
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
from benchmark_cases import CASES, HEADLINES


def time_call(call):
    """Return the minimum time and the result of `call`, run at least twice unless over 10 s."""
    times, result = [], None
    while len(times) < 20 and sum(times) < (10 if len(times) < 2 else 2):
        result, start = None, time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def get_peak_megabytes(is_command):
    scope = resource.RUSAGE_CHILDREN if is_command else resource.RUSAGE_SELF
    return resource.getrusage(scope).ru_maxrss / 1024


def measure_case(name, seed):
    steps = CASES[name][0](rng=np.random.default_rng(seed))
    seconds, result = time_call(next(steps))
    row = {"seconds": seconds, "megabytes": get_peak_megabytes(name.startswith("$")), "peers": []}
    warnings.simplefilter("ignore")  # peers warn of degenerate games, and are checked anyway
    with contextlib.suppress(StopIteration):
        while True:
            peer, call, check = steps.send(result)
            try:
                seconds, peer_result = time_call(call)
                row["peers"].append((peer, seconds, "" if check(peer_result) else "wrong"))
            except RuntimeError, ValueError, subprocess.SubprocessError:
                row["peers"].append((peer, np.inf, "failed"))
    return row


def format_duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def format_row(name, row):
    """Return the Markdown row of case `name`. An incorrect peer is listed, but not compared."""
    target, ratio = CASES[name][1], ""
    peers = "; ".join(
        f"{peer} {failure or format_duration(seconds)}" for peer, seconds, failure in row["peers"]
    )
    fastest = min((seconds for _, seconds, failure in row["peers"] if not failure), default=None)
    target_text = ""
    if fastest:
        speedup = fastest / row["seconds"]
        ratio = f"{speedup:.3g}×" if speedup < 100 else f"{speedup:,.0f}×"
        if target and fastest > 0.01:
            target_text = f"{target:.3g}×" + ("" if speedup >= target else " **missed**")
    cells = (
        name,
        format_duration(row["seconds"]),
        f"{row['megabytes']:,.0f}",
        peers,
        ratio,
        target_text,
    )
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", help="run the cases that match; . is all of them")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other inputs")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            print(json.dumps(measure_case(options.case, options.seed)))
        return
    print("| Job | Ours | Peak MB | Peers | Lead | Target |\n|---|--:|--:|---|--:|--:|")
    names = filter(re.compile(options.pattern).search, CASES) if options.pattern else HEADLINES
    for name in names:
        command = [sys.executable, __file__, "--case", name, "--seed", str(options.seed)]
        output = subprocess.check_output(command, text=True)
        print(format_row(name, json.loads(output.splitlines()[-1])), flush=True)


if __name__ == "__main__":
    main()
