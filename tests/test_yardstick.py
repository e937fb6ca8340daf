"""The default estimators against the best peers' recorded errors."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("section", ["covariance", "reconstruction", "surface", "curve-response", "scalar-response"])
def test_target_is_met(shared, section):
    done = subprocess.run(
        [sys.executable, "-B", shared / "yardstick" / "check.py", section], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
