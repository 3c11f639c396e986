"""Keeps freed memory between steps of training on a CPU, within a bound."""

import ctypes
import os
import platform

import psutil

from unicoder.trainer.base.launch import Process

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
# oneDNN, and torch's layer over it, each cache 1,024 plans for matmuls, one for each shape. Packed
# batches never repeat a shape, and the plans, strewn over the heap, stop freed blocks from merging.
# These capacities hold the shapes of one micro-batch. They are read at the first matmul.
_PLAN_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "16"}
SLACK = 1.3


def limit_plan_caches() -> None:
    if Process.is_ours:
        for name, capacity in _PLAN_CACHES.items():
            os.environ.setdefault(name, capacity)


class Heap:
    """Makes glibc keep large freed blocks, which every step would otherwise fault in again."""

    def __init__(self) -> None:
        limit_plan_caches()
        self._libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        if self._libc:
            self._libc.mallopt(_M_MMAP_MAX, 0)
            self._libc.mallopt(_M_TRIM_THRESHOLD, -1)
        self._needed, self._fresh = 0, True

    def close(self) -> None:
        """Restores glibc's defaults."""
        if self._libc:
            self._libc.mallopt(_M_MMAP_MAX, 65536)
            self._libc.mallopt(_M_TRIM_THRESHOLD, 128 << 10)
            self._libc.malloc_trim(0)

    def after_step(self) -> None:
        """Hands back what is free, if the process has outgrown what a step on a fresh heap took."""
        resident = psutil.Process().memory_info().rss
        if self._fresh:
            self._needed = max(self._needed, resident)
        self._fresh = resident > SLACK * self._needed
        if self._fresh and self._libc:
            self._libc.malloc_trim(0)
