"""What a process has used, as Linux counts it."""

import re
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    megabytes: float  # resident now
    cpu_s: float
    wake_ups: int


def _status(folder, field):
    return int(re.search(rf"^{field}:\s+(\d+)", (folder / "status").read_text(), re.MULTILINE)[1])


def of(pid):
    process = Path("/proc", str(pid))
    threads = list(process.glob("task/*"))
    return Usage(
        _status(process, "VmRSS") * 1024 / 1e6,
        sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9,
        sum(_status(thread, "voluntary_ctxt_switches") for thread in threads),
    )
