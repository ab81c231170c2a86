"""Runs a model that is being trained on the validation images, split between the workers."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfrcnn.data.readers import ImageReader, ProposalReader
from tfrcnn.data.records.reader import Records
from tfrcnn.inference import batching
from tfrcnn.inference.detector import get_first_row
from tfrcnn.layers.base import Features
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.fusion import IMAGES, PROPOSALS
from tfrcnn.models.precision import get_inference_dtype
from tfrcnn.structures.detections import Detections, create_detections
from tfrcnn.training.distribution import gather
from tfrcnn.training.feature_cache import FeatureCache


class Validator:
    """Detects with the model's current weights. Each worker uses its first device."""

    def __init__(
        self, model: GeneralizedRCNN, records: Records, strategy: tf.distribute.Strategy
    ) -> None:
        self.model, self.records, self.strategy = model, records, strategy
        self._runner = _create_runner(model)
        worker_index, self._worker_count = _get_worker_index_and_count(strategy)
        # Every worker takes part in every all-gather, so the last ones may repeat images.
        padded_count = math.ceil(len(records) / self._worker_count) * self._worker_count
        self._indices = np.arange(worker_index, padded_count, self._worker_count) % len(records)
        self._dataset = self._create_dataset()
        # This traces now, so that the function's name and cache key do not depend on the step.
        self._runner.expect_images(len(self._indices))

    @property
    def compile_seconds(self) -> float:
        return self._runner.compile_seconds

    def detect(self) -> list[Detections]:
        """Returns the detections of each record, in order, on every worker."""
        self._runner.expect_images(len(self._indices))
        results = {}
        for outputs in self._iterate_outputs():
            annotation = self.records.annotations[index := int(outputs["index"])]
            results[index] = create_detections(
                outputs,
                self.model.class_names,
                self.model.class_ids,
                annotation.height,
                annotation.width,
            )
        return [results[index] for index in range(len(self.records))]

    def _create_dataset(self) -> tf.data.Dataset:
        config = self.model.config
        with tf.device("CPU"):
            read_image = ImageReader(self.records, config.image.high_bit_depth)
            read_proposals = ProposalReader(self.records, config)
            dataset = tf.data.Dataset.from_tensor_slices(self._indices).map(
                lambda index: (index, read_image(index), read_proposals(index)), tf.data.AUTOTUNE
            )
            return dataset.prefetch(max(self._runner.chunk_size, 4))

    def _iterate_outputs(self) -> Iterator[batching.Outputs]:
        keys = [*self.model.output_specs, "count"]
        examples = self._dataset.as_numpy_iterator()
        for chunk in itertools.batched(examples, self._runner.chunk_size, strict=False):
            outputs = self._detect_chunk([example[1:] for example in chunk])
            columns = {key: np.stack([row[key] for row in outputs]) for key in keys}
            columns["index"] = np.array([example[0] for example in chunk])
            if self._worker_count > 1:
                columns = {key: self._gather_rows(rows) for key, rows in columns.items()}
            for row in zip(*columns.values(), strict=True):
                yield dict(zip(columns, row, strict=True))

    def _detect_chunk(self, inputs: list[tuple]) -> list[batching.Outputs]:
        return self._runner.run([batching.Input(*arrays) for arrays in inputs])

    def _gather_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns all workers' rows, once for each of their replicas."""
        # A GPU has no collective for int32.
        tensor = tf.constant(rows, tf.float32)
        values = self.strategy.experimental_distribute_values_from_function(lambda _: tensor)
        return gather(self.strategy, values).numpy()


class CachedFeatureValidator(Validator):
    """Runs only the neck and the heads, on the features of a frozen backbone."""

    def __init__(
        self,
        model: GeneralizedRCNN,
        records: Records,
        strategy: tf.distribute.Strategy,
        feature_cache: FeatureCache,
    ) -> None:
        self._read_features = feature_cache.create_reader(records)
        super().__init__(model, records, strategy)
        signature = self._dataset.element_spec[1:]
        self._detect = tf.function(self._detect_in_features, signature, autograph=False)

    def _create_dataset(self) -> tf.data.Dataset:
        sizes = np.array([(image.height, image.width) for image in self.records.annotations], "i4")
        dataset = tf.data.Dataset.from_tensor_slices((self._indices, sizes[self._indices]))
        read_example = tf.autograph.experimental.do_not_convert(
            lambda index, size: (index, self._read_features(index), size)
        )
        return dataset.map(read_example, tf.data.AUTOTUNE).prefetch(4)

    def _detect_chunk(self, inputs: list[tuple]) -> list[batching.Outputs]:
        return [get_first_row(self._detect(*arrays)) for arrays in inputs]

    def _detect_in_features(self, features: Features, image_size: tf.Tensor) -> dict:
        batched = {name: level[None] for name, level in features.items()}
        return self.model.detect_in_features(batched, image_size)


def _create_runner(model: GeneralizedRCNN) -> batching.SequentialRunner | batching.BatchedRunner:
    dtype = get_inference_dtype(model.config)
    if batching.supports_batches(model.config):
        return batching.BatchedRunner(model, dtype)
    return batching.SequentialRunner(
        tf.function(
            lambda images, proposals: model.detect(images, proposals, dtype),
            input_signature=[IMAGES, PROPOSALS],
            autograph=False,
        )
    )


def _get_worker_index_and_count(strategy: tf.distribute.Strategy) -> tuple[int, int]:
    replica_ids = strategy.experimental_local_results(
        strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
    )
    return int(replica_ids[0]) // len(replica_ids), strategy.num_replicas_in_sync // len(
        replica_ids
    )
