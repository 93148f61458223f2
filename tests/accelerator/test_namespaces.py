"""Every device type has PyTorch's functions under its name, with or without its plugin."""

import types

import pytest

import rushlight
from rushlight import accelerator, plugin
from rushlight.cli.template import device as template


@pytest.fixture
def fast(install_device):
    """An accelerator: the NumPy device, of which there are two."""

    class Two(type(template.rushlight_device().runtime)):
        is_accelerator, index = True, 0

        def count(self):
            return 2

        def current(self):
            return self.index

        def set_current(self, index):
            self.index = index

    module = types.ModuleType("fast")
    module.rushlight_device = plugin.hookimpl(lambda: plugin.DeviceInfo(1, Two()))
    module.rushlight_register = template.rushlight_register
    return rushlight.get_device_module(install_device("fast", module))


def test_an_absent_device_says_so_and_is_not_seeded():
    before = rushlight.get_rng_state()
    for module in (rushlight.cuda, rushlight.xpu, rushlight.mps):
        module.manual_seed_all(5)
        module.empty_cache()
        assert (module.is_available(), module.device_count()) == (False, 0)
        assert module.max_memory_allocated() == 0
    assert rushlight.get_rng_state().equal(before)
    with pytest.raises(RuntimeError, match="'cuda'"):
        rushlight.ones(1).cuda()


def test_an_ordinary_device_is_no_accelerator(reference_device):
    assert rushlight.reference.is_available() and accelerator.current_accelerator() is None
    assert rushlight.get_device_module() is rushlight.cpu
    for use in (accelerator.synchronize, rushlight.ones(1).pin_memory, lambda: rushlight.device(0)):
        with pytest.raises(RuntimeError, match="no accelerator"):
            use()


def test_the_accelerator_is_found_and_takes_bare_indices(fast):
    assert (accelerator.current_accelerator().type, accelerator.device_count()) == ("fast", 2)
    assert str(rushlight.ones(1).to(1).device) == "fast:1"
    with fast.device(1):
        assert rushlight.ones(1, device="fast").device.index == 1
    assert accelerator.current_device_index() == 0
    with pytest.raises(ValueError, match="expected a fast device"):
        fast.set_device("cpu")
    pinned = rushlight.arange(6).view(2, 3).t().pin_memory()
    assert pinned.is_pinned() and pinned.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_streams_nest_and_events_time_a_device_that_has_neither(fast):
    side, start, end = fast.Stream(1), fast.Event(True), fast.Event(True)
    with fast.stream(side):
        assert (fast.current_stream(), fast.current_device()) == (side, 1)
        start.record()
    assert fast.current_stream(1) is fast.default_stream(1) and fast.current_device() == 0
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    assert side.record_event(end).query() and start.elapsed_time(end) > 0
