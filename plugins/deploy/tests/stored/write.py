"""Writes a release's exports and their answers: `python write.py version-1.tar.xz`, under it."""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas

import zoo_core
from zoo_deploy.exporting import export

rng = np.random.default_rng(0)
log = pandas.DataFrame({"episode": np.arange(600) // 20, "wear": rng.uniform(0, 10, 600)})
log["site"], log["action"] = rng.choice(["north", "south"], 600), rng.choice(["keep", "mend"], 600)
log["reward"] = -np.where(log.action == "keep", log.wear * (log.site == "north"), 5)
archive = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    options = {"columns": {"obs": "wear,site"}, "gamma": 0, "track": False, "diagnose": False}
    policy = zoo_core.train("lspi", dataset=log, **options).policy
    # Without a table of masks, an export takes the mask as an input.
    masked = zoo_core.train("value-iteration", "Taxi-v4", track=False).policy
    policy.known_masks = type(masked.known_masks)(policy.spaces.observations, None)
    inputs = {name: log[name][:40].tolist() for name in ("wear", "site")}
    masks = [[True, n % 4 > 0] for n in range(40)]
    actions = list(policy.predict(list(zip(*inputs.values(), strict=True)), masks))
    shutil.rmtree("runs")
    export(policy, "mlflow", "model")
    export(policy, "onnx", "policy.onnx")
    zoo_core.save_policy(policy, "policy.safetensors")
    answers = {"inputs": inputs | {"action_mask": masks}, "actions": actions}
    Path("answers.json").write_text(json.dumps(answers))
    with tarfile.open(archive, "w:xz") as tar:
        for file in sorted(Path().rglob("*")):
            if file.is_file() and file.suffix != ".pyc":
                tar.add(file)
