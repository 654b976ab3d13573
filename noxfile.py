"""`nox` lints and tests. The other sessions take longer, and run when named: `nox -s results`."""

from pathlib import Path

import nox

nox.options.sessions = ["tests"]
nox.options.reuse_venv = "yes"

CONSTRAINTS = ("--constraint", "tests/constraints.txt")


def install(session: nox.Session, *more: str) -> None:
    """Every distribution, editable, and the test tools."""
    session.env.update({"MLFLOW_DISABLE_TELEMETRY": "true", "PYTHONDONTWRITEBYTECODE": None})
    # pip chooses the build of torch, as it does for users; uv is quicker for all the rest.
    session.install("--no-compile", "--no-deps", *CONSTRAINTS, "torch", "uv")
    folders = [".", *sorted(str(path.parent) for path in Path("plugins").glob("*/pyproject.toml"))]
    editable = [word for folder in folders for word in ("--editable", folder)]
    tools = ("--requirement", "tests/requirements.txt")
    session.run_install("uv", "pip", "install", "--quiet", *CONSTRAINTS, *tools, *editable, *more)


@nox.session
def tests(session: nox.Session) -> None:
    """Run ruff, mypy, import-linter and pytest. Arguments after `--` go to pytest."""
    install(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")
    session.run("mypy")
    session.run("pytest", "-q", "-n", "auto", "--maxprocesses", "4", *session.posargs)


@nox.session
def thorough(session: nox.Session) -> None:
    """Run the pairs of an algorithm and an awkward problem that `tests` leaves out."""
    install(session)
    session.run("pytest", "-q", "-n", "auto", "-m", "thorough", *session.posargs)


@nox.session(reuse_venv=False)  # uv would keep a newer version that it found installed.
def lowest(session: nox.Session) -> None:
    """Run pytest on the lowest declared version of each dependency but torch."""
    install(session, "--resolution", "lowest-direct")
    session.run("pytest", "-q", "-n", "auto", "--maxprocesses", "4", *session.posargs)


@nox.session
def wheels(session: nox.Session) -> None:
    """Build every wheel, install it in the ways that users do, and train outside the checkout."""
    install(session)
    session.run("pytest", "-v", "tests/long/test_wheels.py", *session.posargs)


@nox.session
def kills(session: nox.Session) -> None:
    """Kill real runs of the five families at 50 random moments, and resume them."""
    install(session)
    session.run("pytest", "-v", "tests/long/test_kills.py", *session.posargs)


@nox.session
def results(session: nox.Session) -> None:
    """Measure every row of docs/results.md again."""
    install(session, "causaldata", "--requirement", "benchmarks/suite/requirements.txt")
    session.run("python", "-m", "benchmarks.results", *session.posargs)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Time zoo and its peers for docs/speed.md. Nothing else should run meanwhile."""
    install(session, "ale-py", "opencv-python-headless", "minatar")
    session.run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session
def calls(session: nox.Session) -> None:
    """Time every algorithm and command for docs/costs.md. Nothing else should run meanwhile."""
    install(session)
    session.run("python", "-m", "benchmarks.calls", *session.posargs)


@nox.session
def suite(session: nox.Session) -> None:
    """Compare the defaults with Stable-Baselines3's, on two cores, for docs/defaults.md."""
    install(session, "--requirement", "benchmarks/suite/requirements.txt")
    session.run("python", "-m", "benchmarks.suite", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Write the parts of the manual that come from the code."""
    install(session)
    session.run("python", "docs/generate.py")
    session.run("python", "docs/reference.py")
