"""Other systems than the one that zoo is written on: Windows, containers, full disks."""

import errno
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import zoo_core
from tests.support import QUIET, command
from zoo_core import arrays
from zoo_core.arrays import require_memory
from zoo_core.runs import find_runs
from zoo_core.storage import write_atomically


def small_files_only():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_survives_any_encoding(encoding):
    done = command("info", "td", env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding)
    assert (done.returncode, done.stderr) == (0, "")
    assert "trace_decay" in done.stdout


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 10**9}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 10**9, "slurm/job/step/memory.max": "max"}),
        ("3:cpu:/a\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": 10**9}),
    ],
)
def test_the_memory_guard_keeps_to_a_control_group(monkeypatch, request, membership, files):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(arrays, "MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(arrays, "GROUPS", Path())
    arrays.memory_limit.cache_clear()
    request.addfinalizer(arrays.memory_limit.cache_clear)
    require_memory(9e8, "This")
    with pytest.raises(zoo_core.InputError, match="may have 1 GB"):
        require_memory(1.1e9, "This")


def test_no_open_file_is_renamed(zoo, monkeypatch):
    def unless_open(source, target):
        paths = {str(Path(each).resolve()) for each in (source, target)}
        process = psutil.Process()
        assert not paths & {each.path for each in process.open_files() + process.memory_maps()}
        renamed.add(Path(target).name)
        replace(source, target)

    replace, renamed = os.replace, set()
    monkeypatch.setattr(os, "replace", unless_open)
    zoo.json("train value-iteration chain-walk --iterations 1 --out run --no-track")
    zoo.json("resume run --iterations 2")
    zoo.json("export run --format onnx --out policy.onnx")
    assert renamed >= {"run.json", "policy.safetensors", "checkpoint.safetensors"}


def test_a_file_that_another_process_is_reading_is_replaced_a_moment_later(monkeypatch):
    def busy_once(source, target):
        monkeypatch.setattr(os, "replace", replace)
        raise PermissionError(errno.EACCES, "Access is denied")

    folder, replace = Path.cwd(), os.replace
    monkeypatch.setattr(os, "replace", busy_once)
    write_atomically(folder / "file", "new")
    assert [path.read_text() for path in folder.iterdir()] == ["new"]


def test_runs_are_found_without_their_lock_files():
    with zoo_core.Run.create("group", "group", {}, track=False):
        Path("group/.lock").unlink()
    assert list(find_runs(Path())) == [Path("group")]


def test_a_report_that_cannot_be_written_says_so_in_a_line(zoo, monkeypatch):
    def read_only(path, content):
        if path.parent.name == "run":
            raise OSError(errno.EROFS, "Read-only file system")
        write(path, content)

    write = Path.write_bytes
    zoo_core.train("value-iteration", "chain-walk", out="run", **QUIET).update(track=True)
    monkeypatch.setattr(Path, "write_bytes", read_only)
    line = f"Cannot write {Path.cwd()}/run/report.html: Read-only file system."
    answer = zoo("report run")
    assert (answer.status, answer.err) == (1, f"zoo: {line}\n")
    answer = zoo("report run --out page.html")
    assert (answer.status, answer.err.count("\n"), Path("page.html").exists()) == (0, 1, True)


def test_a_kernel_that_cannot_be_cached_still_runs():
    code = "from zoo_approx import compiled\nfor f in (lambda x: x + 1, lambda x: x + 2):\n"
    Path("script.py").write_text(code + "    print(compiled(f)(1))")
    done = subprocess.run(
        [sys.executable, "-B", "script.py"],
        capture_output=True,
        text=True,
        preexec_fn=small_files_only,
    )
    assert done.stdout.split() == ["2", "3"]
    assert done.stderr.count("\n") == 1
    assert "File too large" in done.stderr
