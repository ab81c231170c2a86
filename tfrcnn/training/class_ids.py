"""The classes of a fine-tuned model: those of the new data, with the ids of the source model."""

import logging
from collections.abc import Mapping, Sequence

from tfrcnn.data.records.label_map import resolve_class_ids
from tfrcnn.data.records.reader import Records
from tfrcnn.training.datasets import list_annotated_classes
from tfrcnn.utils.text import format_names, get_match_key

logger = logging.getLogger(__name__)


def inherit_class_ids(records: Records, source_ids: Mapping[str, int]) -> dict[str, int]:
    """Returns the new model's class ids by name, and logs each class that is lost or renumbered.

    A class of the source model keeps its id, and a new class gets one that the source does not
    use. The records' own ids apply if a person chose them, or if no class is shared.
    """
    data_ids = dict(zip(records.class_names, records.class_ids, strict=True))
    source_ids = _respell_names(source_ids, records.class_names)
    shared_names = [name for name in source_ids if name in data_ids]
    if not shared_names:
        logger.info(
            "The data has none of the classes of --init_from, so the new model does not detect %s.",
            format_names(list(source_ids)),
        )
        return data_ids

    annotated_names = set(list_annotated_classes(records))
    if missing_names := [name for name in source_ids if name not in annotated_names]:
        logger.warning(
            "the training data has no object of %d class(es) of --init_from, so the new model "
            "will not detect them: %s. To keep them, add their records with another --data.",
            len(missing_names),
            format_names(missing_names),
        )
    if records.has_explicit_class_ids:
        if renumbered := [name for name in shared_names if source_ids[name] != data_ids[name]]:
            logger.warning(
                "the data's label map changes the ids that --init_from has for %s. Clients that "
                "read class ids need the new label map.",
                format_names(renumbered),
            )
        return data_ids

    class_ids = resolve_class_ids(records.class_names, kept=source_ids, proposed=data_ids)
    return dict(sorted(zip(data_ids, class_ids, strict=True), key=lambda pair: pair[1]))


def _respell_names(source_ids: Mapping[str, int], names: Sequence[str]) -> dict[str, int]:
    """Returns `source_ids` under the spellings of `names`, as the weights are matched."""
    new_names = {get_match_key(name): name for name in names if name not in source_ids}
    return {
        name if name in names else new_names.pop(get_match_key(name), name): class_id
        for name, class_id in source_ids.items()
    }
