"""The profiler: its events and their figures, schedules, tables and files."""

import gzip
import json
import threading
import time

import pytest

import rushlight as rl
from rushlight import plugin
from rushlight.dispatch.state import local
from rushlight.profiler import (
    ProfilerAction,
    ProfilerActivity,
    profile,
    record_function,
    schedule,
    tensorboard_trace_handler,
)


def totals(prof, **grouping):
    return {row.key: row for row in prof.key_averages(**grouping)}


def outermost(prof):
    return [e for e in prof.events() if e.cpu_parent is None and e.kind != "planning"]


def test_events_nest_and_own_times_add_up_to_the_whole():
    x = rl.ones(4, 3)
    with profile(record_shapes=True) as prof, record_function("block"):
        time.sleep(0.01)
        rl.cat([x + 1, x], 0).sum()
    (block,) = outermost(prof)
    calls = [event for event in block.cpu_children if event.kind == "operator"]
    assert [event.name for event in calls] == ["aten::add", "aten::cat", "aten::sum"]
    assert calls[1].input_shapes == [[[4, 3], [4, 3]], []]
    assert block.is_user_annotation and block.self_cpu_time_total >= 10_000
    assert prof.events().self_cpu_time_total == pytest.approx(block.cpu_time_total)


def test_a_training_step_shows_nodes_and_the_optimizer_and_computes_the_same():
    def train():
        rl.manual_seed(0)
        model = rl.nn.Linear(3, 2)
        optimizer = rl.optim.SGD(model.parameters(), lr=0.1)
        for (batch,) in rl.utils.data.DataLoader([(rl.ones(3),)] * 4, batch_size=2):
            model(batch).tanh().sum().backward()
            optimizer.step()
        return model.weight.tolist()

    with profile() as prof:
        profiled = train()
    rows = totals(prof)
    assert profiled == train()
    assert rows["TanhBackward0"].count == rows["Optimizer.step#SGD.step"].count == 2
    assert rows["AccumulateGrad"].count == 4 and rows["enumerate(DataLoader)"].count >= 2


def test_it_leaves_the_thread_as_it_was_even_after_an_error():
    before = local.state
    with pytest.raises(RuntimeError, match="must"), profile() as prof:
        rl.ones(2, 3) @ rl.ones(2, 3)
    count = len(prof.events())
    rl.ones(2)
    assert local.state is before and len(prof.events()) == count
    assert all(event.cpu_time_total >= 0 for event in prof.events())


def test_other_threads_are_not_recorded():
    with profile() as prof:
        thread = threading.Thread(target=record_function("elsewhere")(lambda: rl.ones(2)))
        thread.start()
        thread.join()
    assert prof.events() == [] and prof.key_averages().table() == ""


def test_memory_is_charged_once_and_given_back():
    x = rl.ones(1000)
    with profile(profile_memory=True) as prof:
        with record_function("kept"):
            y = (x + 1).view(10, 100).mul_(2)
        with record_function("dropped"):
            x.exp()
        del y
    rows = totals(prof)
    usage = [rows[key].cpu_memory_usage for key in ("kept", "dropped", "aten::exp", "[memory]")]
    assert usage == [4000, 0, 4000, -4000]
    assert rows["dropped"].self_cpu_memory_usage == -4000
    assert "3.91 KB" in prof.key_averages().table(sort_by="self_cpu_memory_usage")


def test_flops_are_counted_once():
    a, b, image, kernel = rl.ones(4, 5), rl.ones(5, 6), rl.ones(2, 3, 6, 6), rl.ones(7, 3, 3, 3)
    for call, flops in [
        (lambda: a @ b, 2 * 4 * 5 * 6),
        (lambda: rl.addmm(b[0], a, b), 2 * 4 * 5 * 6),
        (lambda: rl.conv2d(image, kernel), 2 * (2 * 7 * 4 * 4) * 27),
    ]:
        with profile(with_flops=True) as prof:
            call()
        assert prof.events().total_average().flops == flops


def test_compiling_is_shown_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    with profile() as prof, record_function("block"):
        for _ in range(2):
            plugin.DiskCache("toy").fetch("kernel", lambda: time.sleep(0.02) or b"code")
    rows = totals(prof)
    assert rows["[JIT toy]"].count == 1 and rows["[JIT toy]"].cpu_time_total >= 20_000
    assert rows["block"].self_cpu_time_total <= rows["block"].cpu_time_total - 20_000
    assert "Of the CPU time, JIT: " in prof.key_averages().table()


@pytest.mark.parametrize("activity", [ProfilerActivity.CPU, ProfilerActivity.CUDA])
def test_another_device_is_timed_by_its_events(reference_device, monkeypatch, activity):
    x = rl.ones(8, device=reference_device)
    monkeypatch.setattr(plugin.Event, "milliseconds_until", lambda self, later: 1e6)
    with profile(activities=[activity], profile_memory=True) as prof, record_function("block"):
        y = rl.ops.prims.neg(x).view(2, 4)
    rows, is_timed = totals(prof), activity is ProfilerActivity.CUDA
    assert rows["block"].device_time_total == rows["prims::neg"].device_time
    assert round(rows["block"].device_time_total) == 1e9 * is_timed
    assert rows["block"].self_device_time_total == rows["aten::view"].device_time_total == 0
    assert rows["block"].device_memory_usage == y.nbytes
    assert ("REFERENCE total" in prof.key_averages().table("cuda_time_total")) == is_timed


def test_a_schedule_records_its_cycles():
    plan, seen = schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2), []
    assert [plan(step).value for step in range(11)] == [0, 0, 1, 2, 3, 0, 1, 2, 3, 0, 0]
    early = schedule(skip_first=1, wait=2, warmup=0, active=1, skip_first_wait=1)
    assert [early(step) is ProfilerAction.NONE for step in range(4)] == [True, False, True, True]

    def ready(prof):
        seen.append([event.name[-2:] for event in outermost(prof)])

    with profile(schedule=plan, on_trace_ready=ready) as prof:
        for _ in range(12):
            with rl.no_grad(), record_function("around the step"):
                rl.ones(2)
                prof.step()
    assert seen == [["#3", "#4"], ["#7", "#8"]] and totals(prof)["ProfilerStep*"].count == 2


def test_totals_can_be_grouped_sorted_and_cut():
    small, large = rl.ones(2), rl.ones(3)
    with profile(record_shapes=True, with_stack=True) as prof:
        small.exp(), small.exp()
        large.exp(), large.neg()
    by_shape = [row for row in prof.key_averages(True) if row.key == "aten::exp"]
    assert [(row.input_shapes, row.count) for row in by_shape] == [([[2]], 2), ([[3]], 1)]
    by_line = [row for row in prof.key_averages(group_by_stack_n=1) if row.key == "aten::exp"]
    assert [row.count for row in by_line] == [2, 1] and __file__ in by_line[0].stack[0]
    rows = rl.autograd.profiler.EventList([totals(prof)["aten::neg"], totals(prof)["aten::exp"]])
    table = rows.table(sort_by="count", row_limit=1, time_unit="ms")
    assert "aten::exp" in table and "aten::neg" not in table and "us" not in table


def test_traces_and_stacks_are_written(tmp_path):
    x, handler = rl.ones(2), tensorboard_trace_handler(tmp_path / "runs", "w", use_gzip=True)
    with profile(on_trace_ready=handler, record_shapes=True, with_stack=True) as prof:
        prof.add_metadata_json("batch", "[2]")
        with record_function("a block"):
            time.sleep(0.001)
            x.exp()
    (path,) = (tmp_path / "runs").glob("w.*.pt.trace.json.gz")
    trace = json.loads(gzip.decompress(path.read_bytes()))
    block, *_, call = trace["traceEvents"]
    assert trace["batch"] == [2] and call["args"]["Input Dims"] == [[2]]
    assert block["ts"] <= call["ts"] <= call["ts"] + call["dur"] <= block["ts"] + block["dur"]
    prof.export_stacks(tmp_path / "stacks")
    frames, microseconds = (tmp_path / "stacks").read_text().splitlines()[0].split()
    assert frames.endswith("are_written;a_block") and int(microseconds) >= 1000


def test_the_older_interface():
    with rl.autograd.profiler.profile(enabled=False) as off, rl.autograd.profiler.emit_nvtx(False):
        assert off is None
    with rl.autograd.profiler.profile(record_shapes=True) as prof:
        rl.ones(2).exp()
    assert "aten::exp" in str(prof) and prof.self_cpu_time_total > 0


def test_misuse_is_explained():
    with profile() as prof:
        with pytest.raises(RuntimeError, match="another is running"):
            profile().start()
        with pytest.raises(RuntimeError, match="no recording has ended"):
            prof.events()
    with pytest.raises(RuntimeError, match="not running"):
        prof.step()
    with pytest.raises(AttributeError, match="sort_by must be one of"):
        prof.events().table(sort_by="speed")
    with pytest.raises(ValueError, match="ProfilerActivity"):
        profile(activities=["cpu"])
    with pytest.raises(AssertionError, match="active must be positive"):
        schedule(wait=1, warmup=1, active=0)
