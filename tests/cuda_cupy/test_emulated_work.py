"""What the device is asked to do, and when: the emulator can tell."""

import os
import subprocess
import sys

import pytest

import rushlight as rl
from rushlight import nn

from .training import ROOT


def test_a_training_step_waits_for_nothing(emulator):
    model = nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 9)).cuda()
    optimizer, tokens = rl.optim.AdamW(model.parameters()), rl.arange(9, device="cuda")
    mark = emulator.record_event(emulator.current_stream())
    nn.functional.cross_entropy(model(tokens), tokens).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    assert not emulator.is_complete(mark)


def test_non_blocking_copies_are_queued():
    source, target = rl.ones(100).pin_memory(), rl.zeros(100).pin_memory()
    target.copy_(source.cuda(non_blocking=True), non_blocking=True)
    assert target.sum() == 0
    rl.cuda.synchronize()
    assert target.sum() == 100


def test_transposed_and_batched_operands_are_multiplied_where_they_lie(emulator):
    a, b = rl.ones(4, 7, 5, device="cuda").mT, rl.ones(4, 3, 7, device="cuda").mT
    emulator.sources.clear()
    a @ b
    (product,) = emulator.products
    assert product["transposed"] == (1, 1) and product["batch"] == 4 and not emulator.sources
    assert (product["a"], product["b"]) == ((b.data_ptr(), 7, 21), (a.data_ptr(), 5, 35))


def test_tf32_is_used_only_while_it_is_allowed(emulator, monkeypatch):
    x = rl.ones(2, 2, device="cuda")
    for is_allowed in (False, True, False):
        monkeypatch.setattr(rl.backends.cuda.matmul, "allow_tf32", is_allowed)
        x @ x, x.double() @ x.double()
    assert [each["compute"] for each in emulator.products] == [68, 70, 77, 70, 68, 70]


@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_one_long_row_is_shared_among_blocks(emulator, name):
    x = rl.ones(100_000, device="cuda")
    emulator.grids.clear()
    getattr(x, name)(0)
    assert max(emulator.grids) == 4  # all that the emulated GPU holds at once


def test_a_new_shape_compiles_nothing(emulator):
    for shape in [(3, 5), (100, 1000), (7, 3, 9), (1, 77)]:
        rl.empty(shape, device="cuda").softmax(-1)
    assert len(emulator.sources) == 1


def test_a_failure_outlasts_any_number_of_later_launches(emulator):
    x = rl.arange(4, device="cuda")
    x.gather(0, x + 4)
    emulator.synchronize()  # the GPU has run it, and the program has not waited
    for _ in range(17_000):
        x // x[1:2]
    emulator.current_stream().work.clear()
    with pytest.raises(IndexError, match="gather"):
        rl.cuda.synchronize()


def test_the_benchmark_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.path.append({str(ROOT / 'tests' / 'cuda_cupy')!r})\n"
        "from emulator import driver\nsys.modules['rushlight_cuda_cupy.driver'] = driver\n"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--small", "--peer=rushlight"]
    table = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
    rows = {line.split()[0]: line for line in table.splitlines()[1:]}
    assert {"copy", "sum", "matmul", "step-gpt"} < set(rows)
    assert all(row.count(" ms") == 2 for row in rows.values()) and rows["add"].endswith("%")
