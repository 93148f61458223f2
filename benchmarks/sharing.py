#!/usr/bin/env python3
"""Time training processes that share the same cores, and see that an idle one uses none.

    python sharing.py [--most 2.5] [NAME ...]

Two processes, each with a thread for every core, would take twice as long as one at best. The
figure is the slower one's mean step over that of one alone. FRAMEWORK=torch runs PyTorch instead.
"""

import argparse
import subprocess
import sys
import time

SECONDS, IDLE_SECONDS = 1.0, 0.3


def serve(name):
    """For each line read, train or else rest for a while, and reply with the cost."""
    from workloads import WORKLOADS

    step = WORKLOADS[name](lambda function: function)
    print(step() + step(), flush=True)
    for line in sys.stdin:
        start, used, steps = time.perf_counter(), time.process_time(), 0
        if line == "rest\n":
            time.sleep(IDLE_SECONDS)
            print((time.process_time() - used) / IDLE_SECONDS, flush=True)
            continue
        while time.perf_counter() < start + SECONDS:
            step()
            steps += 1
        print((time.perf_counter() - start) / steps, flush=True)


def ask(processes, request):
    time.sleep(0.05)
    for process in processes:
        print(request, file=process.stdin, flush=True)
    return max([float(process.stdout.readline()) for process in processes])


def measure(name):
    command, pipe = [sys.executable, __file__, "--serve", name], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as first,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as second,
    ):
        first.stdout.readline()
        second.stdout.readline()
        alone, shared = ask([first], "train"), ask([first, second], "train")
        idle = ask([first, second], "rest")
    print(
        f"{name:10}{shared / alone:5.2f}x  alone {alone * 1e3:.2f} ms, "
        f"shared {shared * 1e3:.2f} ms; idle, {idle:.2%} of a core"
    )
    return shared / alone


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["mlp", "cnn", "gpt", "lstm"])
    parser.add_argument("--most", type=float, default=float("inf"), help="greatest ratio of any")
    options = parser.parse_args()
    return int(max(map(measure, options.names)) > options.most)


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main())
