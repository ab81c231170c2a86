"""Writes the metrics of a run to TensorBoard and, with the same values, to JSON Lines."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.training.callbacks.base import Callback, Logs
from tfrcnn.training.callbacks.step_window import StepWindow
from tfrcnn.training.state import TrainerState
from tfrcnn.training.validation_loop import ValidationLoop
from tfrcnn.utils.errors import TrainingError
from tfrcnn.utils.outputs import write_atomically

METRICS_FILE = "metrics.jsonl"
SAMPLE_IMAGE_SIZE, SAMPLE_MIN_SCORE = 640, 0.5


class MetricsLogger(Callback):
    """Writes a row of means at intervals and at each checkpoint, and one for each validation.

    Attributes:
        rows: the rows of `metrics.jsonl`, including those from before a resumption.
    """

    def __init__(self, model_dir: str, validation: ValidationLoop | None) -> None:
        self.rows: list[Logs] = []
        self._model_dir, self._validation = model_dir, validation
        self._path = os.path.join(model_dir, METRICS_FILE)
        self._window = StepWindow()
        with self._translate_write_errors():
            self._writer = tf.summary.create_file_writer(os.path.join(model_dir, "tensorboard"))

    def close(self) -> None:
        with self._translate_write_errors():
            self._writer.close()

    def on_train_begin(self, state: TrainerState, logs: Logs) -> None:
        """Drops the rows of steps after the checkpoint, since those steps are repeated."""
        if tf.io.gfile.exists(self._path):
            with tf.io.gfile.GFile(self._path, "rb") as file:
                self.rows = [row for row in map(_parse_row, file) if 0 < row["step"] <= state.step]
            self._rewrite_rows()

    def on_train_batch_end(self, state: TrainerState, logs: Logs) -> None:
        self._window.add(logs)
        if self._window.is_full:
            self.on_checkpoint(state, logs)

    def on_checkpoint(self, state: TrainerState, logs: Logs) -> None:
        if window := self._window:
            speed = window.compute_images_per_second(self.model.config.train.batch_size)
            scalars = {"rate": window.learning_rate, "images_per_second": speed}
            self._append_row(state, window.compute_mean_losses() | scalars)
            window.clear()

    def on_validation_end(self, state: TrainerState, logs: Logs) -> None:
        # A checkpoint precedes its validation, which a resumed run therefore repeats.
        other_rows = [row for row in self.rows if row["step"] != state.step or "map" not in row]
        if len(other_rows) < len(self.rows):
            self.rows = other_rows
            self._rewrite_rows()
        self._append_row(state, logs, metric=self.model.config.train.metric)
        if self._validation:
            self._write_sample_images(self._validation, state.step)

    def _append_row(self, state: TrainerState, scalars: Logs, **labels: str) -> None:
        row = {"step": state.step, "seconds": round(state.seconds, 1), **labels, **scalars}
        self.rows.append(row)
        with self._translate_write_errors(), self._writer.as_default(state.step):
            with tf.io.gfile.GFile(self._path, "a") as file:
                file.write(_format_row(row))
            for name, value in scalars.items():
                if value is not None:
                    tf.summary.scalar(name, value)
            self._writer.flush()

    def _rewrite_rows(self) -> None:
        write_atomically(self._path, "".join(map(_format_row, self.rows)))

    def _write_sample_images(self, validation: ValidationLoop, step: int) -> None:
        high_bit_depth = self.model.config.image.high_bit_depth
        for index, detections in enumerate(validation.sample_detections):
            encoded = validation.records.read_image(index)
            rgb = open_rgb(encoded, upright=False, high_bit_depth=high_bit_depth)
            image = detections[detections.scores >= SAMPLE_MIN_SCORE].draw(rgb)
            image.thumbnail((SAMPLE_IMAGE_SIZE, SAMPLE_IMAGE_SIZE))
            with self._translate_write_errors(), self._writer.as_default(step), tf.device("CPU"):
                tf.summary.image(f"validation/{index}", np.asarray(image)[None])

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise TrainingError(
                f"could not write the logs in {self._model_dir}: {error.message}. Free disk space "
                "or fix the permissions, then run the same command again."
            ) from None


def _format_row(row: Logs) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def _parse_row(line: bytes) -> Logs:
    """Gives step 0 to a line that a killed process truncated."""
    try:
        return json.loads(line)
    except ValueError:
        return {"step": 0}
