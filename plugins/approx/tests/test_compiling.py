import os
import subprocess
import sys


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from zoo_approx import compiled\nprint(compiled(lambda x: x + 1)(1))"
    )
    # A file where each cache folder should be stops even a user who may write everywhere.
    for blocked in ("__pycache__", "home"):
        (tmp_path / blocked).touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    command = [sys.executable, "mine.py"]
    assert subprocess.check_output(command, env=os.environ | places, text=True) == "2\n"
