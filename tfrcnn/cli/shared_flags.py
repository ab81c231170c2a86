"""Flags that several commands have."""

from collections.abc import Sequence

from absl import flags

from tfrcnn.cli.command import UsageError


def define_data(flag_values: flags.FlagValues, default_split: str, required: bool = True) -> None:
    flags.DEFINE_multi_string(
        "data",
        None,
        "Records from `tfrcnn prepare`, or the Object Detection API's.",
        flag_values=flag_values,
        required=required,
    )
    flags.DEFINE_list("split", default_split, "Splits to read.", flag_values=flag_values)


def define_overrides(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("set", [], "KEY=VALUE changes one setting.", flag_values=flag_values)


def parse_overrides(assignments: Sequence[str]) -> dict[str, str]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        overrides[key.strip()] = value.strip()
    return overrides
