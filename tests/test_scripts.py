"""The example and the tutorials, run as a user would."""

import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
COLUMNS = ["--condition", "condition", "--subject", "subject", "--library", "section"]


@pytest.fixture
def script(monkeypatch, tmp_path):
    def start(path, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [path, *arguments])
        return runpy.run_path(str(ROOT / path), run_name="__main__")

    return start


def test_quickstart_on_the_simulated_study(script, capsys):
    script("examples/quickstart.py")
    assert "of 500 tested genes differ" in capsys.readouterr().out
    assert Path("quickstart.png").read_bytes().startswith(b"\x89PNG")


def test_quickstart_on_a_file(script, study, baseline, tmp_path):
    study.write_h5ad(tmp_path / "study.h5ad")
    script("examples/quickstart.py", "study.h5ad", *COLUMNS, "--reference", "control", "--table", "genes.csv")
    assert pd.read_csv("genes.csv")["pval"].tolist() == pytest.approx(baseline["pval"].tolist())
    with pytest.raises(SystemExit, match="'vehicle'` is not in"):
        script("examples/quickstart.py", "study.h5ad", *COLUMNS, "--reference", "vehicle")


def test_tutorial_shows_what_it_says(script):
    tutorial = script("tutorials/compare_conditions.py")
    assert tutorial["hits"]["is_de"].mean() > 0.85
    assert len(tutorial["by_mix"]) > 20
    assert tutorial["by_mix"]["is_de"].mean() < 0.15
