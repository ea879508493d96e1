"""Benchmarks. Their stores leave no marks in the user's own home."""

import os
import tempfile

if "POINTSMAN_BENCH_HOME" not in os.environ and "PYTEST_VERSION" not in os.environ:
    _home = tempfile.TemporaryDirectory(prefix="pointsman-bench-")
    os.environ["POINTSMAN_HOME"] = os.environ["POINTSMAN_BENCH_HOME"] = _home.name
os.environ["POINTSMAN_DESKTOP"] = "off"
