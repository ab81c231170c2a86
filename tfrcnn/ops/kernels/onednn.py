"""What oneDNN, the library behind TensorFlow's fast CPU kernels, can use on this host."""

import functools
import os
import platform
from pathlib import Path

from tfrcnn.utils.private_api import is_onednn_enabled


def has_bfloat16() -> bool:
    return is_onednn_enabled() and _is_isa_enabled("avx512_bf16", allowed_by=("BF16", "AMX"))


@functools.cache
def is_slow_on_single_images() -> bool:
    """Whether Conv2D on a batch of one is a thousand times slower, unless its kernel is a constant.

    TensorFlow then asks for a layout of the kernel that oneDNN has optimized for AVX-512 only.
    """
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return (
        is_x86
        and is_onednn_enabled()
        and not _is_isa_enabled("avx512bw", allowed_by=("AVX512", "AVX10"))
    )


def _is_isa_enabled(cpu_flag: str, allowed_by: tuple[str, ...]) -> bool:
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    is_allowed = any(name in max_isa for name in ("ALL", *allowed_by))
    cpu_info = Path("/proc/cpuinfo")
    return is_allowed and cpu_info.exists() and cpu_flag in cpu_info.read_text()
