"""Tune how memory is freed. This affects the whole process, so only the command line does it."""

import ctypes
import gc
import platform


def collect_garbage_seldom() -> None:
    """PyTorch's import makes so many objects that searching them slows the start."""
    gc.set_threshold(50_000)


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of freed tensors, which avoids page faults on each new one."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**28)
