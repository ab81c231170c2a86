"""Reads and writes annotation formats, and converts labeled images to TFRecords."""

from data_prep.dataset import Dataset, is_annotation_source, read_dataset
from data_prep.formats.registry import register_annotation_format
from data_prep.sample import AnnotationSet, LabeledObject, Sample
from data_prep.source_tree import SourceTree
from data_prep.writing import WRITABLE_FORMATS, write_dataset

__all__ = [
    "WRITABLE_FORMATS",
    "AnnotationSet",
    "Dataset",
    "LabeledObject",
    "Sample",
    "SourceTree",
    "is_annotation_source",
    "read_dataset",
    "register_annotation_format",
    "write_dataset",
]
