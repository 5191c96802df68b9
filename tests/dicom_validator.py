"""Check a file with dciodvfy, from dicom3tools, which shares no code with pydicom or highdicom."""

import os
import shutil
import subprocess

import pytest

# Synthetic Data (0008,001C) came into the standard after Debian's release of the validator.
_TOO_NEW = "not a recognized standard attribute - (0x0008,0x001c)"


def faults_of(path):
    """Return the validator's errors. Without it, the test is skipped, except in CI."""
    if not shutil.which("dciodvfy") and not os.environ.get("CI"):
        pytest.skip("needs dciodvfy: apt-get install dicom3tools")
    done = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    lines = done.stderr.splitlines()
    # It names the kind of object on a line of its own, which shows that it has checked one.
    assert any(line.isalnum() for line in lines), lines
    return [line for line in lines if "Error - " in line and _TOO_NEW not in line]


def assert_valid(*paths):
    assert paths
    for path in paths:
        faults = faults_of(path)
        assert not faults, f"{path}: {faults}"
