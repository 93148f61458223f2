"""The writer of TensorBoard's event files."""

from __future__ import annotations

import io
import itertools
import os
import socket
import struct
import time
import urllib.parse
import weakref
from typing import Any, NoReturn, Self

import numpy as np
from tensorboardX import embedding, summary, utils
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from rushlight._locks import forksafe_lock
from rushlight.utils.tensorboard import _summaries
from rushlight.utils.tensorboard._summaries import array, number, pixels

__all__ = ["SummaryWriter"]

_Step = int | None
_Time = float | None
_serial = itertools.count()  # tells apart the files that a process opens in one second
_lock = forksafe_lock()


def _record(**fields: Any) -> bytes:
    """An event as a file holds it: its length and its bytes, each with a checksum."""
    data = Event(**{"wall_time": time.time(), **fields}).SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _close(files: dict[str, io.BufferedWriter]) -> None:
    with _lock:
        while files:
            files.popitem()[1].close()


class SummaryWriter:
    """Writes numbers, images and more to a folder that TensorBoard reads.

    Each event is written at once, so none waits for ``max_queue`` or ``flush_secs``.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        name = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = os.fspath(log_dir or os.path.join("runs", name))
        if "://" in self.log_dir:
            raise ValueError(f"SummaryWriter: log_dir must be a local folder, got {log_dir!r}")
        self.purge_step, self.filename_suffix = purge_step, filename_suffix
        self.max_queue, self.flush_secs = max_queue, flush_secs
        edges = 1e-12 * 1.1 ** np.arange(774)  # up to 1e20
        self.default_bins = [*(-edges[::-1]).tolist(), 0, *edges.tolist()]
        self._files: dict[str, io.BufferedWriter] = {}
        weakref.finalize(self, _close, self._files)
        purge = {"step": purge_step, "session_log": {"status": "START"}}
        self._write("", b"" if purge_step is None else _record(**purge))

    def _write(self, run: str, record: bytes) -> None:
        """Append to the file of a run, which is a folder under ``log_dir``."""
        with _lock:
            if run not in self._files:
                folder = os.path.join(self.log_dir, run)
                os.makedirs(folder, exist_ok=True)
                parts = int(time.time()), socket.gethostname(), os.getpid(), next(_serial)
                name = f"events.out.tfevents.{'.'.join(map(str, parts))}{self.filename_suffix}"
                self._files[run] = open(os.path.join(folder, name), "ab")  # noqa: SIM115
                record = _record(file_version="brain.Event:2") + record
            self._files[run].write(record)
            self._files[run].flush()

    def _add(
        self, tag: str | None, content: Any, step: Any = None, walltime: _Time = None, run: str = ""
    ) -> None:
        if tag is not None:  # tensorboardX would replace its spaces and punctuation
            content.value[0].tag = tag
        when = time.time() if walltime is None else walltime
        self._write(run, _record(summary=content, step=int(step or 0), wall_time=when))

    def get_logdir(self) -> str:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: _Step = None,
        walltime: _Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """A point of a curve. ``new_style`` writes it as a tensor, which can be a double."""
        value = number(scalar_value)
        if new_style:
            content = _summaries.tensor(
                np.array(value, "f8" if double_precision else "f4"), "scalars"
            )
        else:
            content = summary.scalar("", value)
        self._add(tag, content, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: dict[str, Any],
        global_step: _Step = None,
        walltime: _Time = None,
    ) -> None:
        """A point of each of several curves that share a chart."""
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._add(main_tag, summary.scalar("", number(value)), global_step, walltime, run)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: _Step = None,
    ) -> None:
        """A run's settings, and the results that they gave."""
        if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
            raise TypeError("add_hparams: hparam_dict and metric_dict must be dicts")
        run = run_name or str(time.time())
        for content in _summaries.hparams(hparam_dict, metric_dict, hparam_domain_discrete or {}):
            self._add(None, content, global_step, run=run)
        for tag, value in metric_dict.items():
            self._add(tag, summary.scalar("", number(value)), global_step, run=run)
        _close({run: self._files.pop(run)})  # a search may make thousands

    def add_tensor(
        self, tag: str, tensor: Any, global_step: _Step = None, walltime: _Time = None
    ) -> None:
        """A whole tensor. Those of half precision are written as float32."""
        self._add(tag, _summaries.tensor(array(tensor), "tensor"), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: _Step = None,
        bins: Any = "tensorflow",
        walltime: _Time = None,
        max_bins: int | None = None,
    ) -> None:
        """The distribution of some values. ``bins`` may also be whatever NumPy takes."""
        if isinstance(bins, str):
            bins = self.default_bins if bins == "tensorflow" else bins
        else:
            bins = array(bins)
        self._add(tag, summary.histogram("", array(values), bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: _Step = None,
        walltime: _Time = None,
    ) -> None:
        """A histogram that is already counted. Each bucket has its upper limit."""
        if len(bucket_limits) != len(bucket_counts):
            raise ValueError(
                f"add_histogram_raw: {len(bucket_limits)} limits for {len(bucket_counts)} counts"
            )
        totals = map(number, (min, max, num, sum, sum_squares))
        buckets = array(bucket_limits).tolist(), array(bucket_counts).tolist()
        self._add(tag, summary.histogram_raw("", *totals, *buckets), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: _Step = None,
        walltime: _Time = None,
        dataformats: str = "CHW",
    ) -> None:
        """An image, of bytes or of numbers in [0, 1]. Images need Pillow."""
        content = summary.image("", pixels(img_tensor), dataformats=dataformats)
        self._add(tag, content, global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: _Step = None,
        walltime: _Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        """A batch of images, as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: _Step = None,
        walltime: _Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: str | list[str] | None = None,
    ) -> None:
        """An image with rectangles on it, each a row of left, top, right and bottom."""
        labels = [labels] if isinstance(labels, str) else labels
        if labels is not None and len(labels) != len(box_tensor):
            raise ValueError(
                f"add_image_with_boxes: {len(labels)} labels for {len(box_tensor)} boxes"
            )
        parts = pixels(img_tensor), array(box_tensor), rescale, dataformats, labels
        self._add(tag, summary.image_boxes("", *parts), global_step, walltime)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: _Step = None,
        close: bool = True,
        walltime: _Time = None,
    ) -> None:
        """A matplotlib figure, or a list of them, as an image."""
        layout = "NCHW" if isinstance(figure, list) else "CHW"
        self.add_image(tag, utils.figure_to_image(figure, close), global_step, walltime, layout)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: _Step = None,
        fps: float = 4,
        walltime: _Time = None,
    ) -> None:
        """Clips of shape ``(N, T, C, H, W)``, as one animation."""
        self._add(tag, _summaries.video(vid_tensor, fps), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: _Step = None,
        sample_rate: int = 44100,
        walltime: _Time = None,
    ) -> None:
        """One channel of samples in [-1, 1]."""
        self._add(tag, _summaries.audio(snd_tensor, sample_rate), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: _Step = None, walltime: _Time = None
    ) -> None:
        """Some Markdown."""
        self._add(None, summary.text(tag, text_string), global_step, walltime)

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> NoReturn:
        """Not available: it draws a TorchScript trace."""
        raise NotImplementedError(
            "add_graph: it draws a TorchScript trace, which rushlight does not have; "
            "add_text can record str(model)"
        )

    def add_onnx_graph(self, prototxt: Any) -> NoReturn:
        """Not available."""
        raise NotImplementedError("add_onnx_graph: rushlight does not read ONNX files")

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: _Step = None,
        tag: str = "default",
        metadata_header: list[str] | None = None,
    ) -> None:
        """Points for the projector, one a row, each with a label and a square image if given."""
        points, step = array(mat), int(global_step or 0)
        lengths = [len(each) for each in (metadata, label_img) if each is not None]
        if points.ndim != 2 or set(lengths) - {len(points)}:
            raise AssertionError(
                "add_embedding: expected a matrix with a row for each label and image, "
                f"got the shape {points.shape} and the lengths {lengths}"
            )
        run = f"{step:05}/{urllib.parse.quote(tag, safe=' ')}"
        os.makedirs(folder := os.path.join(self.log_dir, run), exist_ok=True)
        if label_img is not None:
            label_img = pixels(label_img) / 255
            embedding.make_sprite(label_img, folder)
        if metadata is not None:
            labels = [each.tolist() if hasattr(each, "tolist") else each for each in metadata]
            embedding.make_tsv(labels, folder, metadata_header)
        embedding.make_mat(points, folder)
        embedding.append_pbtxt(metadata, label_img, self.log_dir, run, step, tag)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: _Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Precision against recall, from labels of 0 or 1 and probabilities."""
        parts = array(labels), array(predictions), num_thresholds, array(weights)
        self._add(tag, summary.pr_curve(tag, *parts), global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: _Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Precision against recall, from what is already counted at each threshold."""
        if weights is not None:
            raise ValueError("add_pr_curve_raw: weights cannot be applied to finished counts")
        positives = true_positive_counts, false_positive_counts
        rows = array([*positives, true_negative_counts, false_negative_counts, precision, recall])
        self._add(tag, summary.pr_curve_raw(tag, *rows, num_thresholds), global_step, walltime)

    def add_custom_scalars(self, layout: dict[str, dict[str, Any]]) -> None:
        """Charts that combine curves: ``{category: {title: ["Multiline" or "Margin", tags]}}``."""
        self._add(None, summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """One chart of several curves."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """One chart of a curve, its lower bound and its upper bound."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Any = None,
        global_step: _Step = None,
        walltime: _Time = None,
    ) -> None:
        """Points or triangles in space. Each tensor has the shape ``(batch, count, 3)``."""
        content = summary.mesh(tag, array(vertices), array(colors), array(faces), config_dict)
        self._add(None, content, global_step, walltime)

    def flush(self) -> None:
        """Have the system put on disk what was written."""
        with _lock:
            for file in self._files.values():
                os.fsync(file.fileno())

    def close(self) -> None:
        """Close the files. A later event opens a new one."""
        _close(self._files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
