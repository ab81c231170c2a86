"""Random access to the images, objects and proposals of records, inside a graph."""

import numpy as np
import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.data.cached_features import create_placeholder_image
from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.data.images.decoding import decode_image
from tfrcnn.data.masks import decode_masks
from tfrcnn.data.records import schema
from tfrcnn.data.records.reader import Records
from tfrcnn.data.transforms import Example
from tfrcnn.structures.annotation import Annotation


def select_training_objects(annotation: Annotation, config: Config) -> np.ndarray:
    """Returns which objects [G] a batch holds. A crowd is kept even if it is difficult."""
    return annotation.crowd | ~annotation.difficult | config.train.use_difficult


class ImageReader:
    """Maps the index of a record to its pixels, uint8 [H, W, 3]."""

    def __init__(self, records: Records, high_bit_depth: HighBitDepth = "stretch") -> None:
        locations = records.locations
        paths, indices = np.unique([location.path for location in locations], return_inverse=True)
        self._paths, self._path_indices = tf.constant(paths.tolist()), tf.constant(indices)
        self._offsets = tf.constant([location.start for location in locations], tf.int64)
        self._high_bit_depth = high_bit_depth

    def __call__(self, index: tf.Tensor) -> tf.Tensor:
        return self.decode_record(self.read_record(index))

    def read_record(self, index: tf.Tensor) -> tf.Tensor:
        """Returns the serialized `tf.train.Example`."""
        # Only this op seeks. `TFRecordDataset` would read all the preceding records.
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=self._paths[self._path_indices[index]],
            compression_type="",
            buffer_size=0,
            byte_offsets=self._offsets[index],
        )
        dataset = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
        return dataset.take(1).get_single_element()

    def decode_record(self, record: tf.Tensor) -> tf.Tensor:
        features = {schema.IMAGE_ENCODED: tf.io.FixedLenFeature([], tf.string)}
        encoded = tf.io.parse_single_example(record, features)[schema.IMAGE_ENCODED]
        return decode_image(encoded, self._high_bit_depth)


class ProposalReader:
    """Maps the index of a record to its proposals [R, 4], padded with zeros."""

    def __init__(self, records: Records, config: Config) -> None:
        max_count = max(config.proposals.train_after_nms, config.proposals.test_after_nms)
        count = max_count if config.uses_precomputed_proposals else 0
        table = np.zeros([len(records), count, 4], np.float32)
        for row, annotation in zip(table, records.annotations, strict=True):
            if annotation.proposals is not None:
                row[: len(annotation.proposals)] = annotation.proposals[:count]
        self._table = tf.constant(table)

    def __call__(self, index: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._table, index)


class ExampleReader:
    """Maps the index of a record to its `Example`. Images and masks are read from the file.

    Without `reads_pixels`, the example's image is a placeholder of the right size.
    """

    def __init__(self, records: Records, config: Config, reads_pixels: bool = True) -> None:
        self._image_reader = ImageReader(records, config.image.high_bit_depth)
        self._read_proposals = ProposalReader(records, config)
        self._reads_pixels, self._reads_masks = reads_pixels, config.mask.enabled
        self._sizes = tf.constant([(image.height, image.width) for image in records.annotations])
        objects = [_get_object_columns(annotation, config) for annotation in records.annotations]
        self._columns = [
            tf.constant(np.concatenate(column)) for column in zip(*objects, strict=True)
        ]
        self._row_splits = tf.constant(np.cumsum([0, *(len(boxes) for boxes, *_ in objects)]))

    def __call__(self, index: tf.Tensor) -> Example:
        start, end = self._row_splits[index], self._row_splits[index + 1]
        boxes, classes, crowd, mask_indices = (column[start:end] for column in self._columns)
        if self._reads_pixels or self._reads_masks:
            record = self._image_reader.read_record(index)
        if self._reads_pixels:
            image = self._image_reader.decode_record(record)
        else:
            image = create_placeholder_image(self._sizes[index])
        if self._reads_masks:
            masks = decode_masks(record, mask_indices, boxes, tf.shape(image)[:2])
        else:
            masks = tf.zeros([tf.shape(boxes)[0], 0, 0], tf.uint8)
        mask_boxes = tf.where(mask_indices[:, None] >= 0, boxes, 0)
        return Example(image, boxes, classes, crowd, self._read_proposals(index), masks, mask_boxes)


def _get_object_columns(annotation: Annotation, config: Config) -> list[np.ndarray]:
    mask_indices = annotation.mask_indices
    if mask_indices is None:
        mask_indices = np.full(len(annotation.boxes), -1, np.int32)
    columns = annotation.boxes, annotation.classes, annotation.crowd, mask_indices
    is_selected = select_training_objects(annotation, config)
    return [column[is_selected] for column in columns]
