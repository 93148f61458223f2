"""Streams, events, memory, copies and late errors."""

import gc
import threading

import pytest

import rushlight as rl
from rushlight import cuda

MEGABYTE = 1 << 20


def test_it_is_the_accelerator():
    assert cuda.is_available() and rl.accelerator.current_accelerator() == rl.device("cuda")
    assert cuda.get_device_name() and cuda.get_device_capability() >= (6, 0)
    free, total = cuda.mem_get_info()
    assert 0 < free <= total <= cuda.get_device_properties(0).total_memory


def test_a_seed_gives_the_cpus_numbers():
    cuda.manual_seed(3)
    drawn = rl.rand(100, device="cuda")
    rl.manual_seed(3)
    assert drawn.cpu().equal(rl.rand(100))


def test_operands_on_two_kinds_of_device_are_refused_unless_one_is_a_number():
    x = rl.ones(2, device="cuda")
    assert (x * rl.tensor(3.0)).tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="cuda:0"):
        x + rl.ones(2)
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()


def test_streams_wait_for_each_other():
    side, x = cuda.Stream(priority=-1), rl.ones(1000, device="cuda") * 2
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        assert cuda.current_stream() is side and side.cuda_stream != 0
        y = x + 1
    assert cuda.current_stream() is cuda.default_stream()
    cuda.current_stream().wait_stream(side)
    assert (y * 2).sum().item() == 6000


def test_a_blocking_upload_is_complete_for_every_stream():
    earlier = rl.tensor([1.0, 2.0], device="cuda")
    side = cuda.Stream()
    later = rl.tensor([10.0, 20.0], device="cuda")
    with side:
        assert (earlier + later).tolist() == [11, 22]


def test_recorded_memory_is_not_reused_while_another_stream_needs_it():
    side, x = cuda.Stream(), rl.ones(1001, device="cuda")
    side.wait_stream(cuda.current_stream())
    with side:
        total = x.sum()
    x.record_stream(side)
    del x
    assert rl.zeros(1001, device="cuda").sum().item() == 0
    side.synchronize()
    assert total.item() == 1001


def test_each_thread_has_its_own_current_stream():
    seen = []

    def work():
        x = rl.ones(2, 2, device="cuda")
        seen.extend([cuda.current_stream(), (x @ x).tolist()])

    with cuda.Stream():
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert seen == [cuda.default_stream(), [[2, 2], [2, 2]]]


def test_events_time_the_work_between_them():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    rl.ones(100_000, device="cuda").exp()
    end.record()
    end.synchronize()
    assert start.query() and end.query() and 0 < start.elapsed_time(end) < 60_000


@pytest.mark.parametrize("count", [10, MEGABYTE])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_the_source_of_a_blocking_copy_may_change_at_once(count, is_pinned):
    source = rl.ones(count).pin_memory() if is_pinned else rl.ones(count)
    x = source.cuda()
    source.zero_()
    assert x.cpu().sum() == count


def test_pinned_memory_outlives_its_copy():
    x = rl.arange(1000.0).pin_memory().to("cuda", rl.float64, non_blocking=True)
    target = rl.zeros(1000, dtype=rl.float64).pin_memory().copy_(x * 2, non_blocking=True)
    cuda.synchronize()
    assert target.tolist() == list(range(0, 2000, 2))


def test_memory_is_counted_and_given_back():
    gc.collect()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    allocated, reserved = cuda.memory_allocated(), cuda.memory_reserved()
    x = rl.empty(64 * MEGABYTE, dtype=rl.uint8, device="cuda")
    assert cuda.memory_allocated() == allocated + 64 * MEGABYTE
    del x
    assert cuda.memory_allocated() == allocated
    assert cuda.max_memory_allocated() == allocated + 64 * MEGABYTE
    held = cuda.memory_reserved()
    cuda.empty_cache()
    assert cuda.memory_reserved() == reserved
    assert cuda.max_memory_reserved() == held >= 64 * MEGABYTE


def test_running_out_of_memory_leaves_the_device_usable():
    gc.collect()
    before = cuda.memory_allocated()
    with pytest.raises(cuda.OutOfMemoryError, match="cuda:0 cannot allocate"):
        rl.empty(1 << 42, device="cuda")
    assert cuda.memory_allocated() == before and rl.ones(3, device="cuda").sum().item() == 3


FAILING = {
    "gather": (IndexError, lambda x: x.gather(0, x + 3)),
    "scatter_add_": (IndexError, lambda x: x.clone().scatter_add_(0, x + (1 << 40), x)),
    "embedding": (IndexError, lambda x: rl.nn.functional.embedding(x - 9, x[:, None].float())),
    "floor_divide": (RuntimeError, lambda x: rl.floor_divide(x, x)),
}
WAITS = {
    "synchronize": lambda x: cuda.synchronize(),
    "stream": lambda x: cuda.current_stream().synchronize(),
    "item": lambda x: x[0].item(),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("name", FAILING)
def test_a_failed_check_is_raised_once_at_the_next_wait_and_names_its_call(name, wait):
    (kind, call), x = FAILING[name], rl.arange(4, device="cuda")
    call(x)
    x.gather(0, x)  # a later check that passes
    line = call.__code__.co_firstlineno
    with pytest.raises(kind, match=rf"{name}, called earlier at .*test_runtime.py:{line},"):
        WAITS[wait](x)
    assert x.gather(0, x).tolist() == [0, 1, 2, 3]


def test_the_first_of_two_failures_is_the_one_raised():
    x = rl.arange(4, device="cuda")
    for name in ("gather", "floor_divide"):
        FAILING[name][1](x)
    with pytest.raises(IndexError, match="gather"):
        cuda.synchronize()
