"""Benchmarks: measurements that are too slow or too machine-dependent for the tests."""

import tfrcnn  # noqa: F401 (it sets TensorFlow up, so it comes first)
