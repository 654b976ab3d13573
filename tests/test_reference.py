import runpy

from tests.support import ROOT


def test_the_reference_is_current_and_describes_every_parameter():
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))["Reference"]()
    assert (reference.missing, reference.unused) == ([], set()), "see docs/parameters.toml"
    assert reference.text == (ROOT / "docs/reference.md").read_text("utf-8"), "run `nox -s docs`"
