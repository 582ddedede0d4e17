"""What this process may use, which in a container is less than the host has."""

import math
import os
import platform
import re
from functools import cache
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    process = psutil.Process()
    usable = len(process.cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1
    quota = _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us") + _limit("cpu/cpu.cfs_period_us")
    return min(usable, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else usable


def idle_seconds() -> float:
    """The core-seconds so far in which the CPUs that this process may use had nothing to do."""
    times = psutil.cpu_times(percpu=True)
    usable = psutil.Process().cpu_affinity() if psutil.LINUX else range(len(times))
    return sum(each.idle for cpu, each in enumerate(times) if cpu in usable)


def memory_bytes() -> int:
    limits = _limit("memory.max") + _limit("memory/memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *limits])


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "perilune")


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", _read(Path("/proc/cpuinfo")))
    return name[1] if name else platform.machine()


@cache
def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware. Emulation is slower than float32."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_read(Path("/proc/cpuinfo")).split()))


def _limit(name: str) -> list[int]:
    """The numbers in a cgroup file; none where it is missing or says "max" or -1."""
    words = _read(_CGROUP / name).split()
    return [int(word) for word in words] if words and words[0].isdigit() else []


def _read(path: Path) -> str:
    return path.read_text() if path.exists() else ""
