"""Distribution strategies, and the collectives that keep their workers in step."""

import json
import os
from collections.abc import Callable, Iterable

import tensorflow as tf

from tfrcnn.utils.errors import ConfigError, format_suggestion

STRATEGY_NAMES = ("auto", "one_device", "mirrored", "multi_worker")
TRAINING_TASK_TYPES = ("chief", "worker")
# How long a worker waits for the others. The chief's time for saving counts toward it.
COLLECTIVE_TIMEOUT_SECONDS = 600


def create_strategy(name: str) -> tf.distribute.Strategy:
    """For several hosts, call this before the first TensorFlow operation of the process."""
    if name not in STRATEGY_NAMES:
        raise ConfigError(
            f"there is no strategy {name!r}. {format_suggestion(name, STRATEGY_NAMES)}"
        )
    tf_config = os.environ.get("TF_CONFIG", "")
    if tf_config or name == "multi_worker":
        _check_tf_config(tf_config)
    if name == "multi_worker" or (name == "auto" and tf_config):
        options = tf.distribute.experimental.CommunicationOptions(
            timeout_seconds=COLLECTIVE_TIMEOUT_SECONDS
        )
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    gpus = tf.config.list_logical_devices("GPU")
    devices = gpus or tf.config.list_logical_devices("CPU")
    if name == "mirrored" or (name == "auto" and len(gpus) > 1):
        reduction = None if gpus else tf.distribute.ReductionToOneDevice()  # NCCL needs GPUs
        return tf.distribute.MirroredStrategy(devices, cross_device_ops=reduction)
    return tf.distribute.OneDeviceStrategy(devices[0].name)


def is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether this process is the one that writes to the model directory."""
    return not is_multi_worker(strategy) or strategy.extended.should_checkpoint


def get_device_type(strategy: tf.distribute.Strategy) -> str:
    """Returns "GPU" or "CPU"."""
    return tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type


def distribute(
    strategy: tf.distribute.Strategy,
    create_dataset: Callable[[tf.distribute.InputContext], tf.data.Dataset],
) -> Iterable:
    """Returns the per-replica batches of a function that creates this worker's data set."""
    if strategy.num_replicas_in_sync == 1 and get_device_type(strategy) == "CPU":
        # A distributed iterator makes malloc release all freed memory, which slows each step.
        return create_dataset(tf.distribute.InputContext())
    return strategy.distribute_datasets_from_function(create_dataset)


def gather(strategy: tf.distribute.Strategy, rows: tf.distribute.DistributedValues) -> tf.Tensor:
    """Concatenates the rows of all replicas, in replica order."""
    if is_multi_worker(strategy):
        return strategy.gather(rows, axis=0)
    # `strategy.gather` starts a collective, whose keys clash between two runs in one process.
    return tf.concat(strategy.experimental_local_results(rows), axis=0)


def gather_distinct(strategy: tf.distribute.Strategy, value: int) -> set[int]:
    """Returns the distinct values that the workers pass. It blocks until all have called it."""
    if not is_multi_worker(strategy):
        return {value}
    values = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([int(value)], tf.int64)
    )
    return set(gather(strategy, values).numpy().tolist())


def wait_for_workers(strategy: tf.distribute.Strategy) -> None:
    gather_distinct(strategy, 0)


def _check_tf_config(text: str) -> None:
    try:
        tf_config = json.loads(text)
        cluster, task = tf_config["cluster"], tf_config["task"]
        if task["type"] not in TRAINING_TASK_TYPES:
            raise ConfigError(
                f"TF_CONFIG gives this process the task type {task['type']!r}, but only 'chief' "
                "and 'worker' tasks train, and they also validate. Remove this task, or change "
                "its type to one of those."
            )
        is_valid = 0 <= int(task["index"]) < len(cluster[task["type"]])
        unsupported_jobs = sorted(cluster.keys() - {*TRAINING_TASK_TYPES, "evaluator"})
    except LookupError, TypeError, ValueError, AttributeError:
        is_valid = False
    if not is_valid:
        raise ConfigError(
            "TF_CONFIG has to list the workers and say which one this is, as in "
            '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, '
            '"task": {"type": "worker", "index": 0}}'
        )
    if unsupported_jobs or len(cluster.get("chief", ())) > 1:
        raise ConfigError(
            "Expected workers and at most one chief in the cluster of TF_CONFIG. "
            f"Received: {json.dumps(cluster)}"
        )
