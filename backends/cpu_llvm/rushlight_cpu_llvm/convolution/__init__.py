"""Convolution and pooling, with the vector lanes along the channels.

``boxes`` cuts the result into parts that fit the cache. For each, ``staging`` copies what it reads
into scratch memory, padded and in one layout, where the distance from a window's corner to any of
its elements is the same for all windows. So two short tables of offsets take the place of a matrix
of windows, and one ``tile`` serves every rank, stride, dilation and layout: in ``correlation`` its
rows are windows and it sums over the filter, and in ``weight_gradient`` it is the other way round.
"""

import functools
from collections.abc import Callable

from rushlight_cpu_llvm.convolution import planners

PLANNERS: dict[str, Callable[..., planners.Fill | None]] = {
    "aten.convolution": planners.plan_convolution,
    "aten._convolution_input_backward": planners.plan_input_backward,
    "aten._convolution_weight_backward": planners.plan_weight_backward,
    "aten._max_pool_backward": planners.plan_max_pool_backward,
    **{
        name: functools.partial(planner, name)
        for name, planner in (
            ("aten._max_pool", planners.plan_max_pool),
            ("aten._max_pool_with_indices", planners.plan_max_pool),
            ("aten._window_sums", planners.plan_window_sums),
            ("aten._window_sums_backward", planners.plan_window_sums),
        )
    },
}
