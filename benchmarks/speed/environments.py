"""The peers' virtual environments. They pin libraries that conflict with ours and each other's."""

import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

GAMES = "ale-py==0.12.1 opencv-python-headless minatar==1.0.15"


def installs(name: str) -> list[list[str]]:
    """The arguments of each `pip install`. Peers get our torch and, if they allow, Gymnasium."""
    torch = f"torch=={metadata.version('torch').partition('+')[0]}"
    commands = {
        "baselines": [
            f"{torch} gymnasium=={metadata.version('gymnasium')} stable-baselines3==2.9.2 "
            "sb3-contrib==2.9.2 sbx-rl==0.28.0 rl-zoo3==2.9.2 quantecon==0.11.4 " + GAMES
        ],
        "rltools": [f"gymnasium=={metadata.version('gymnasium')} rltools==2.2.1"],
        "rejax": ["rejax==0.1.3 gymnax==0.0.9 jax==0.10.2"],
        "d3rlpy": [f"{torch} d3rlpy==2.8.1"],
        # MushroomRL's own pins, but for an old torch, which it imports and its LSPI never calls.
        "mushroom": [
            f"{torch} numpy==1.24.4 scipy==1.15.2 scikit-learn==1.6.1 matplotlib==3.10.1 "
            "joblib==1.4.2 tqdm==4.67.1 pygame==2.6.1 opencv-python-headless==4.11.0.86",
            "--no-deps mushroom-rl==1.10.2",
        ],
    }
    return [command.split() for command in commands[name]]


def interpreter(name: str | None, folder: Path) -> Path:
    """The Python of a peer's environment, installed on first use. None is this one."""
    if name is None:
        return Path(sys.executable)
    home, commands = folder.resolve() / name, installs(name)
    python, receipt = home / "bin" / "python", home / "installed.txt"
    if not receipt.exists() or receipt.read_text() != str(commands):
        print(f"Installing {name} in {home}", file=sys.stderr)
        venv.create(home, with_pip=True, symlinks=True)
        for arguments in commands:
            pip = [python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments]
            subprocess.run(pip, check=True, stdout=sys.stderr)
        receipt.write_text(str(commands))
    return python
