"""Writes RUN/metrics.jsonl and RUN/tensorboard, so that they never show a step twice."""

import json
import math
import os
import re
import struct
import textwrap
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from unicoder.trainer.base import files
from unicoder.trainer.runtime.run_folder import (
    METRICS,
    PROJECTOR,
    PROJECTOR_CONFIG,
    TENSORBOARD,
    outputs_of,
)

_FRAME = struct.Struct("<QI")  # of a record in an event file: its length, and a checksum of that
CELL = 16  # pixels, in the heat map
LOW, HIGH = np.array([255, 255, 255]), np.array([8, 48, 107])  # its colours
_PROJECTOR_CONFIG = """embeddings {
  tensor_name: "held-out sentences"
  tensor_path: "projector/vectors.tsv"
  metadata_path: "projector/labels.tsv"
}
"""


class Pictures(NamedTuple):
    """What TensorBoard shows of alignment, beside the scalars."""

    cosines: NDArray[np.float32]  # [n, m] between the tokens of one fixed pair
    legend: str
    vectors: NDArray[np.float32]  # [sentences, h]
    labels: list[tuple[str, str]]  # each one's language and text


def read_lines(path: Path, offset: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields each object of a JSON-lines file and its end offset, until a torn line."""
    if path.exists():
        with path.open("rb") as file:
            file.seek(offset)
            for line in file:
                try:
                    record = json.loads(line)
                except ValueError:
                    return
                if line.endswith(b"\n"):
                    yield record, file.tell()


def _read_events(path: Path) -> Iterator[tuple[int, int]]:
    """Yields the step and the end offset of each event in a TensorBoard file."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(frame := file.read(_FRAME.size)) == _FRAME.size:
            length, _ = _FRAME.unpack(frame)
            if not length or file.tell() + length + 4 > size:
                return
            try:
                step = Event.FromString(file.read(length)).step
            except DecodeError:
                return
            yield step, file.seek(4, os.SEEK_CUR)


class Metrics:
    """Writes a run's logs after `step`, first cutting off what a lost attempt logged beyond it.

    Events are written at once, in this thread. TensorBoard's own writer has a thread of its own,
    whose death on a full disk leaves its caller waiting for ever.
    """

    def __init__(self, run: Path, step: int) -> None:
        self._lines, folder = run / METRICS, run / TENSORBOARD
        outputs = self._outputs = outputs_of(run)
        earlier = [
            path
            for path in sorted(folder.glob("events.out.tfevents.*"))
            if outputs.owns(f"{TENSORBOARD}/{path.name}")
        ]
        self._events = folder / f"events.out.tfevents.{int(time.time())}.{len(earlier):05}"
        outputs.add(METRICS, f"{TENSORBOARD}/{self._events.name}")
        folder.mkdir(exist_ok=True)
        self._lines.touch()
        _cut(self._lines, ((line["step"], end) for line, end in read_lines(self._lines)), step)
        for path in earlier:
            _cut(path, _read_events(path), step)
        self._has_charts = False
        self._write(0, file_version="brain.Event:2")
        # This tells a TensorBoard that is already open to forget the same steps.
        self._write(step + 1, session_log=SessionLog(status=SessionLog.START))

    def log(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        with self._lines.open("a") as file:
            file.write(json.dumps({"step": step, **dict.fromkeys(values), **finite}) + "\n")
        scalars = [summary.scalar(name, value).value[0] for name, value in finite.items()]
        self._write(step, summary={"value": scalars})
        masked = [name.split("/")[2] for name in values if re.fullmatch(r"eval/baseline/\w+", name)]
        if masked and not self._has_charts:
            charts = {n: ["Multiline", [f"^eval/(loss|baseline)/{n}$"]] for n in masked}
            self._write(step, summary=summary.custom_scalars({"held out, and from counts": charts}))
            self._has_charts = True

    def text(self, step: int, name: str, text: str) -> None:
        """Logs a text to TensorBoard, indented so that Markdown leaves it as it is."""
        self._write(step, summary=summary.text(name, textwrap.indent(text, "    ")))

    def show(self, step: int, pictures: Pictures) -> None:
        """Logs a heat map of the cosines, and replaces the vectors of the embedding projector."""
        cosines = np.nan_to_num(pictures.cosines)
        shade = ((cosines - cosines.min()) / max(np.ptp(cosines), 1e-9))[..., None]
        image = (LOW + shade * (HIGH - LOW)).astype(np.uint8).repeat(CELL, 0).repeat(CELL, 1)
        self._write(step, summary=summary.image("alignment", image, dataformats="HWC"))
        self.text(step, "alignment", pictures.legend)
        with self._outputs.writing(PROJECTOR) as draft:
            draft.mkdir()
            np.savetxt(draft / "vectors.tsv", pictures.vectors, "%.4g", "\t")
            rows = [("language", "sentence"), *pictures.labels]
            lines = (f"{language}\t{' '.join(text.split())}\n" for language, text in rows)
            (draft / "labels.tsv").write_text("".join(lines), encoding="utf-8")
        self._outputs.write_text(PROJECTOR_CONFIG, _PROJECTOR_CONFIG)

    def flush(self) -> None:
        files.flush(self._lines)
        files.flush(self._events)

    def _write(self, step: int, **content: Any) -> None:
        with self._events.open("ab") as file:
            event = Event(wall_time=time.time(), step=step, **content)
            RecordWriter(file).write(event.SerializeToString())


def _cut(path: Path, entries: Iterator[tuple[int, int]], last_step: int) -> None:
    """Truncates a log after `last_step`, given the step and the end offset of each entry."""
    keep = 0
    for step, end in entries:
        if step > last_step:
            break
        keep = end
    os.truncate(path, keep)
