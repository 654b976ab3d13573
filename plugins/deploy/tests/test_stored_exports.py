"""What a release exported keeps answering, beside today's zoo too."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

SERVE = """
import json, mlflow.pyfunc
from mlflow.pyfunc.scoring_server import invocations
model = mlflow.pyfunc.load_model("model")
body = json.dumps({"inputs": json.load(open("answers.json"))["inputs"]})
print(invocations(body, "application/json", model, model.metadata.get_input_schema()).response)
"""
USE_ZOO = "zoo_core.load_policy('policy.safetensors')\n"


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/*.tar.xz")), ids=lambda p: p.name)
def answers(request):
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Since Python 3.11.4.
        archive.extractall()
    return json.loads(Path("answers.json").read_text())


@pytest.mark.parametrize(
    "program",
    [SERVE, f"import zoo_core\n{SERVE}{USE_ZOO}", f"import zoo_core\n{USE_ZOO}{SERVE}"],
    ids=["its own code", "after importing zoo", "after using zoo"],
)
def test_a_model_answers_as_it_did(answers, program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [row["action"] for row in json.loads(done.stdout)["predictions"]] == answers["actions"]


def test_an_onnx_file_answers_as_a_new_export_of_its_policy_which_says_that_it_is_not_pooled(
    zoo, answers
):
    answer = zoo("export policy.safetensors --format onnx --out new.onnx")
    assert (answer.status, answer.err.count("\n"), "not pooled" in answer.err) == (0, 1, True)
    inputs = {name: np.array(values) for name, values in answers["inputs"].items()}
    for file in ("policy.onnx", "new.onnx"):
        [actions] = onnxruntime.InferenceSession(file).run(["action"], inputs)
        assert actions.tolist() == answers["actions"]
