import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from zoo_core.storage.code import load_module


@pytest.fixture
def toys(monkeypatch):
    """toys.py, as a user's file in the working folder."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(Path(__file__).with_name("toys.py"), "toys.py")
    return load_module("toys.py")


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run on a thread, which saves starting a process for each test."""
    monkeypatch.setattr("zoo_lab.jobs.processes.open_pool", lambda *_: ThreadPoolExecutor(1))
