"""The steps from a loaded source to a directory of records."""

from collections import defaultdict
from pathlib import Path

from data_prep import history
from data_prep.classes import keep_previous_ids
from data_prep.images import read_inspected_image
from data_prep.issues import Category, IssueLog
from data_prep.loading import LoadedSource, get_category_ids, get_masks
from data_prep.output import check_replaceable, open_staging_directory, publish_records
from data_prep.sample import Sample
from data_prep.shards import SplitWriter
from data_prep.splitting import assignment
from data_prep.splitting.assignment import ImageIdentity
from data_prep.summary import Summary, create_summary
from data_prep.validation.class_names import report_typos, report_unused_classes
from tfrcnn.data.records.manifest import FORMAT, VERSION, Manifest, Split, SplitDraw
from tfrcnn.data.records.schema import serialize_example
from tfrcnn.utils.progress import map_in_parallel


def convert_to_records(source: LoadedSource, output: Path, draw: SplitDraw) -> Summary:
    """Writes the samples to `output`, keeping the class ids and splits of earlier records there.

    Args:
        source: loaded with `require_images`.
        output: the directory of records.
        draw: the options for samples without a split.
    """
    issues = source.tree.issues
    identities = {
        sample: ImageIdentity(source.get_filename(sample), info.digest)
        for sample, info in source.image_infos.items()
    }
    with open_staging_directory(output) as staging_directory:
        has_drawn_splits = _assign_missing_splits(identities, draw, output, issues)
        previous_ids = history.read_previous_class_ids(output)
        is_explicit = source.has_explicit_class_ids
        all_ids = keep_previous_ids(source.class_ids, previous_ids, is_explicit, issues)
        class_ids = {name: all_ids[name] for name in all_ids if name in source.class_ids}

        assignment.report_overlaps(identities, issues)
        if not source.label_file:
            report_typos(source.samples, issues)
        report_unused_classes(source.samples, list(class_ids), issues)
        summary = create_summary(source, class_ids, output)

        manifest = Manifest(
            format=FORMAT,
            version=VERSION,
            classes=list(class_ids),
            splits=_write_shards(source, class_ids, staging_directory, output),
            class_ids=all_ids,
            has_explicit_class_ids=is_explicit,
            split_draw=draw if has_drawn_splits else None,
            notes=summary.notes,
        )
        publish_records(staging_directory, output, manifest)
    return summary


def _assign_missing_splits(
    identities: dict[Sample, ImageIdentity], draw: SplitDraw, output: Path, issues: IssueLog
) -> bool:
    """Gives each sample without a split one. Returns whether any were drawn."""
    unassigned = [sample for sample in identities if not sample.splits]
    if not unassigned:
        return False
    if any("val" in sample.splits for sample in identities):
        for sample in unassigned:
            sample.splits = ["train"]
        issues.add_note(
            Category.NOTE, f"assigned {len(unassigned)} images without a split to train"
        )
        return False

    is_same_draw = history.read_previous_draw(output) in (draw, None)
    if not is_same_draw:
        issues.add_note(
            Category.CHECK,
            "--seed or --val_share changed, so the splits were drawn again: a model that was "
            "trained on the earlier records may have seen images of val",
        )
    previous_splits = history.read_previous_splits(output) if is_same_draw else {}
    images = [identities[sample] for sample in unassigned]
    splits = assignment.draw_splits(images, draw.val_share, draw.seed, previous_splits)
    for sample, split in zip(unassigned, splits, strict=True):
        sample.splits = [split]
    issues.add_note(
        Category.NOTE,
        f"no split was given, so assigned images ({assignment.format_split_counts(splits)}) with "
        f"--seed {draw.seed} and --val_share {draw.val_share:g}, keeping copies together",
    )
    return True


def _write_shards(
    source: LoadedSource, class_ids: dict[str, int], staging_directory: Path, output: Path
) -> dict[str, Split]:
    """Encodes each sample once, however many splits it is in."""
    samples_by_split = defaultdict(list)
    for sample in source.samples:
        for split in sample.splits:
            samples_by_split[split].append(sample)
    writers = {}
    for split, samples in sorted(samples_by_split.items()):
        byte_count = sum(source.image_infos[sample].byte_count for sample in samples)
        writers[split] = SplitWriter(split, len(samples), byte_count, get_category_ids(samples))
    splits = {name: writer.split for name, writer in writers.items()}
    check_replaceable(output, splits.values())

    names, ids = list(class_ids), list(class_ids.values())
    annotations = source.create_annotations(names)

    def serialize_sample(sample: Sample) -> bytes:
        encoded = read_inspected_image(sample.get_image_path(), source.image_infos[sample])
        return serialize_example(annotations[sample], encoded, names, ids, get_masks(sample))

    records = map_in_parallel(serialize_sample, source.samples, "Writing records")
    for sample, record in zip(source.samples, records, strict=True):
        for split in sample.splits:
            writers[split].write(staging_directory, record, len(sample.objects))
    return splits
