"""The thread pool, the allocator and the disk cache."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl
from rushlight import plugin
from rushlight.dispatch.operator import forget_plans
from rushlight_cpu_llvm import allocator, cores, jit, launcher
from rushlight_cpu_llvm.target import TARGETS

PROGRAM = """
    import rushlight as rl
    from rushlight_cpu_llvm import jit
    compiled, compile_object = [], jit.compile_object
    jit.compile_object = lambda *args: compiled.append(args) or compile_object(*args)
    print((rl.tensor([1.0, 2.0]) * 3).tolist(), len(compiled))
"""


def test_python_threads_can_launch_parallel_kernels_while_the_pool_is_resized(threads):
    start = threading.Barrier(4)

    def work(k):
        start.wait()
        sums = set()
        for step in range(20):
            threads(1 + (step + k) % 4)
            sums.add((rl.full((300_000,), float(k)) * 2).sum().item())
        return sums

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{600_000.0 * k} for k in range(4)]


def test_a_forked_child_gets_a_pool_of_its_own(run_python):
    code = """
        import os, signal, rushlight as rl
        rl.set_num_threads(3)
        x = rl.ones(2_000_000)
        (x + x).sum()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int((x * 3).sum().item() != 6_000_000))
        print(os.wait()[1], (x * 2).sum().item())
    """
    assert run_python(code) == "0 4000000.0"


def test_the_pool_works_after_an_interrupt(run_python):
    code = """
        import signal, rushlight as rl
        x = rl.ones(1_000_000, requires_grad=True)
        x.exp().sum().backward()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.5)
            while True:
                x.exp().sum().backward()
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
        print((x * 2).sum().item(), (x * 2).requires_grad)
    """
    assert run_python(code) == "2000000.0 True"


def test_the_thread_count_is_set_and_checked(threads, run_python):
    threads(3)
    assert rl.get_num_threads() == 3
    with pytest.raises(RuntimeError, match="positive"):
        threads(0)
    assert (
        run_python("import rushlight; print(rushlight.get_num_threads())", OMP_NUM_THREADS=5) == "5"
    )


V1 = {"cpu.cfs_quota_us": "250000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "root", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", "/", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a", "/", {"a/cpu.max": "max 100000", "b/cpu.max": "1 1"}, math.inf),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/1", "/docker/1", V1, 2.5),
        ("2:cpu:/", "/", V1 | {"cpu.cfs_quota_us": "-1"}, math.inf),
        ("nonsense", "/", V1, math.inf),
    ],
)
def test_the_cgroup_quota_is_found(tmp_path, membership, root, files, expected):
    mounts = "".join(
        f"30 20 0:30 {root} {tmp_path} rw shared:1 - {system}\n"
        for system in ("cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct", "tmpfs  rw")
    )
    for name, text in {"cgroup": membership, "mountinfo": mounts, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(0.2, 1), (2.5, 3), (9, 6), (math.inf, 6)])
def test_the_default_is_within_the_affinity_mask_and_the_quota(monkeypatch, quota, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)), raising=False)
    monkeypatch.setattr(cores, "quota", lambda: quota)
    assert cores.default_thread_count() == expected


def test_an_idle_pool_sleeps(run_python):
    code = """
        import time, rushlight as rl
        rl.set_num_threads(4)
        rl.ones(2_000_000).sum()
        for _ in range(100):  # on a busy machine, the workers take a while to spin their turns
            start = time.process_time()
            time.sleep(0.1)
            if (used := time.process_time() - start) < 0.001:
                break
        print(used)
    """
    assert float(run_python(code)) < 0.001


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_pool_compiles_for_every_target(target):
    assert "pthread_create" in jit.assembly(launcher.generate_launcher, target)


def test_an_unusable_target_is_explained(run_python):
    code = """
        import rushlight
        try:
            rushlight.ones(1)
        except RuntimeError as error:
            print(error)
    """
    assert "RUSHLIGHT_CPU_TARGET is 'mmx'" in run_python(code, RUSHLIGHT_CPU_TARGET="mmx")


def test_a_freed_block_is_reused_and_aligned():
    address = rl.empty(100_000).data_ptr()
    assert rl.empty(100_001).data_ptr() == address and address % 64 == 0


def test_the_cache_of_blocks_is_bounded(monkeypatch):
    monkeypatch.setattr(allocator, "CACHE_BYTES", 8 << 20)
    monkeypatch.setattr(allocator, "_bins", {})
    forget_plans()
    blocks = [rl.empty(2**18) for _ in range(20)]
    del blocks
    assert allocator.cached_bytes() == 4 << 20
    for size in range(1, 200):
        rl.empty(size * 5000)
        assert allocator.cached_bytes() <= 8 << 20
    forget_plans()


def test_the_cache_stays_in_proportion_to_what_is_used_and_keeps_what_recurs(monkeypatch):
    for name, value in {"SPARE_BYTES": 1 << 20, "_bins": {}, "_peak_bytes": 0}.items():
        monkeypatch.setattr(allocator, name, value)
    for size in range(1, 200):
        allocator.allocator(size * 20_000)()
        assert allocator.cached_bytes() <= 5 << 20
    step = [allocator.allocator(size) for size in (3 << 20, 1 << 20, 1 << 19)]
    for _ in range(3):
        for allocate in step:
            allocate()
    monkeypatch.setattr(allocator, "_grow", None)
    assert [len(allocate()) for allocate in step] == [3 << 20, 1 << 20, 1 << 19]


def test_training_leaves_nothing_behind_even_for_the_cycle_collector(run_python):
    code = """
        import gc, sys, rushlight as rl
        from rushlight.dispatch import plans
        from rushlight.tensors import impl
        plans.LIMIT = impl._INTERNED_LIMIT = 100
        model = rl.nn.Linear(4, 4)
        optimizer = rl.optim.Adam(model.parameters())

        def most_blocks(sizes):
            most = 0
            for size in sizes:
                optimizer.zero_grad()
                model(rl.ones(size, 4)).tanh().sum().backward()
                optimizer.step()
                most = max(most, sys.getallocatedblocks())
            return most

        before = most_blocks(range(20, 620))  # until each bounded table has turned over
        print(most_blocks(range(620, 1220)) - before)
        gc.disable()
        most_blocks([30] * 200)
        before = most_blocks([30] * 200)
        print(most_blocks([30] * 1000) - before)
    """
    over_shapes, over_steps = map(int, run_python(code).split())
    assert over_shapes < 2000 and over_steps < 200


def test_a_second_process_compiles_nothing_and_damage_costs_only_time(run_python, tmp_path):
    assert run_python(PROGRAM, RUSHLIGHT_CACHE_DIR=tmp_path) == "[3.0, 6.0] 2"
    assert run_python(PROGRAM, RUSHLIGHT_CACHE_DIR=tmp_path) == "[3.0, 6.0] 0"
    first, second = sorted(tmp_path.glob("cpu/*"))
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-9])
    assert run_python(PROGRAM, RUSHLIGHT_CACHE_DIR=tmp_path) == "[3.0, 6.0] 2"
    assert run_python(PROGRAM, RUSHLIGHT_CACHE_DIR=tmp_path) == "[3.0, 6.0] 0"


def test_a_cache_that_cannot_be_written_is_done_without(run_python, tmp_path):
    (tmp_path / "file").touch()
    assert run_python(PROGRAM, RUSHLIGHT_CACHE_DIR=tmp_path / "file") == "[3.0, 6.0] 2"


def test_the_disk_cache_is_trimmed_to_its_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    cache = plugin.DiskCache("cpu", limit=2500)
    (tmp_path / "cpu").mkdir()
    for name in ("kernel_a", "kernel_b", "kernel_c", "kernel_d", "notes"):
        (tmp_path / "cpu" / name).write_bytes(bytes(1000))
    cache.fetch("new", lambda: b"code")
    assert len(list(tmp_path.glob("cpu/kernel_*"))) == 3 and (tmp_path / "cpu" / "notes").exists()
    assert cache.fetch("new", lambda: b"built again") == b"code"


def test_kernels_load_however_much_has_been_mapped_between_them(run_python):
    code = """
        import mmap, rushlight
        kept = []
        for name in "exp sin cos tanh log erf sigmoid atan sinh cosh".split():
            for dtype in (rushlight.float32, rushlight.float64):
                getattr(rushlight.ones(40, dtype=dtype), name)()
                kept += [mmap.mmap(-1, n, mmap.MAP_PRIVATE, 0) for n in (3 << 30, *[4096] * 100)]
        print(len(kept))
    """
    assert run_python(code) == "2020"
