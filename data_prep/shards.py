"""The one writer of sharded TFRecords."""

import math
from pathlib import Path

from tfrcnn.data.records.manifest import Shard, Split
from tfrcnn.data.records.tfrecord import frame_record

SHARD_BYTES = 128 << 20


class SplitWriter:
    """Distributes the records of one split evenly over its shards.

    Args:
        name: the split.
        image_count: the number of records that will be written.
        byte_count: their approximate total size.
        coco_category_ids: the split's category ids by name, if it comes from a COCO file.

    Attributes:
        split: the manifest's entry for the records so far.
    """

    def __init__(
        self, name: str, image_count: int, byte_count: int, coco_category_ids: dict[str, int] | None
    ) -> None:
        self._image_count = image_count
        shard_count = min(math.ceil(byte_count / SHARD_BYTES), image_count)
        shards = [
            Shard(name=f"{name}-{index:05}-of-{shard_count:05}.tfrecord", size=0)
            for index in range(shard_count)
        ]
        self.split = Split(images=0, boxes=0, shards=shards, coco_category_ids=coco_category_ids)

    def write(self, directory: Path, record: bytes, box_count: int) -> None:
        """Appends a serialized Example to the current shard in `directory`."""
        split = self.split
        shard = split.shards[split.images * len(split.shards) // self._image_count]
        with open(directory / shard.name, "ab") as file:
            shard.size += file.write(frame_record(record))
        split.images += 1
        split.boxes += box_count
