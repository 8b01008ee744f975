"""How many cores a run has."""

import os


def usable_cores() -> int:
    """Those that this process may run on, which under taskset or a batch scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
