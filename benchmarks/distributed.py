#!/usr/bin/env python3
"""Time a job of rushlight on MPI beside one of PyTorch on gloo, in alternating rounds.

    python distributed.py [--ranks 2]

Each ratio is PyTorch's time over rushlight's, so above 1 is a lead. Both jobs run on this host,
and each rank has an equal share of the cores. The jobs' first results must agree.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROUNDS, CALLS = 21, 3
TASKS = ("all_reduce 4 B", "all_reduce 1 MB", "all_reduce 25 MB", "gpt step")


def serve(folder):
    """One rank. It times a task for each line in its pipe, on which it sleeps meanwhile."""
    import numpy as np
    import workloads
    from workloads import labels, torch

    dist, rank, size = torch.distributed, int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)

    def all_reduce(nbytes):
        tensor = torch.zeros(nbytes // 4)
        tensor[-1] = 1e-30

        def task():
            dist.all_reduce(tensor)
            return tensor[-1].item()

        return task

    model = workloads.seeded(workloads.Transformer(vocabulary=65, width=128, heads=4, depth=4))
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    workloads.rng = np.random.default_rng(rank)
    step = workloads.training(
        lambda f: f, model, optimizer, lambda: (labels(65, 12, 64), labels(65, 12, 64)), clip=1.0
    )
    tasks = dict(zip(TASKS, [*map(all_reduce, (4, 1 << 20, 25 << 20)), step], strict=True))
    with open(f"{folder}/{rank}") as orders:
        for name in orders:
            times, values = [], []
            for _ in range(CALLS):
                dist.barrier()
                start = time.perf_counter()
                values.append(tasks[name.strip()]())
                times.append(time.perf_counter() - start)
            if rank == 0:
                print(json.dumps([statistics.median(times), values]), flush=True)
    dist.destroy_process_group()


@contextlib.contextmanager
def job(framework, ranks):
    """A function from a task's name to its time and its results."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    threads = str(max(len(os.sched_getaffinity(0)) // ranks, 1))
    settings = {"FRAMEWORK": framework, "OMP_NUM_THREADS": threads, "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pipes = [Path(folder, str(rank)) for rank in range(ranks)]
        for pipe in pipes:
            os.mkfifo(pipe)
        command = [shutil.which("mpiexec", path=path), "-n", str(ranks), sys.executable, __file__]
        process = stack.enter_context(
            subprocess.Popen(
                [*command, "--serve", folder], env=os.environ | settings, stdout=subprocess.PIPE
            )
        )
        orders = [stack.enter_context(open(pipe, "r+b", buffering=0)) for pipe in pipes]

        def run(name):
            for each in orders:
                each.write(f"{name}\n".encode())
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{framework} exited with status {process.wait()}")
            return json.loads(line)

        yield run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    ranks = parser.parse_args().ranks
    with job("rushlight", ranks) as ours, job("torch", ranks) as theirs:
        for name in TASKS:
            for got, want in zip(ours(name)[1], theirs(name)[1], strict=True):
                if not math.isclose(got, want, rel_tol=1e-3):
                    raise RuntimeError(f"{name}: the results differ, {got} against {want}")
            rounds = [(ours(name)[0], theirs(name)[0]) for _ in range(ROUNDS)]
            ratio = statistics.median(peer / own for own, peer in rounds)
            own, peer = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            print(
                f"{name:18}{ratio:5.2f}x  rushlight {own:.2f} ms | torch {peer:.2f} ms", flush=True
            )


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
