"""Keeps a program's scratch memory from one call to the next."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
KEPT_BYTES = 2**30


def keep_freed() -> None:
    """glibc maps a block of over 32 MB anew each time, and its page faults cost a CNN a fifth."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
