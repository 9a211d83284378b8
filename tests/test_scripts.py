"""The example and the tutorials, run as a user would."""

import json
import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import scspatialde as ssd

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


def test_the_manual_lists_every_public_function():
    parts = (ROOT / "docs" / "api.rst").read_text(encoding="utf-8").split(".. module:: scspatialde.")[1:]
    listed = {part.split()[0]: sorted(re.findall(r"^   (\w+)$", part, re.MULTILINE)) for part in parts}
    assert listed == {name: sorted(getattr(ssd, name).__all__) for name in ssd.__all__}


def cells_of(notebook):
    return json.loads(notebook.read_text(encoding="utf-8"))["cells"]


@pytest.fixture
def tutorial(script, tmp_path):
    def start(name):
        cells = cells_of(ROOT / "tutorials" / f"{name}.ipynb")
        code = tmp_path / f"{name}.py"
        code.write_text("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), "utf-8")
        return script(str(code))

    return start


def test_notebooks_are_stored_without_outputs():
    cells = [cell for notebook in (ROOT / "tutorials").glob("*.ipynb") for cell in cells_of(notebook)]
    assert cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.filterwarnings("ignore:::squidpy", "ignore:::scanpy", "ignore:::docrep")
def test_the_treatment_study_shows_what_it_says(tutorial):
    found = tutorial("treatment_study")
    assert found["hits"]["is_true"].mean() > 0.85
    assert found["within"]["is_de"].mean() > 0.85
    assert len(found["by_mix"]) > 20
    assert found["by_mix"]["is_de"].mean() < 0.15


def test_the_time_course_shows_what_it_says(tutorial):
    found = tutorial("time_course")
    assert found["responding"]["is_de"].mean() > 0.85
    n_hits = found["hits"]["contrast"].value_counts()
    assert n_hits[found["slope"]] > n_hits.filter(like=" at day").max()


def test_the_distributions_show_what_they_say(tutorial):
    found = tutorial("distributions")
    assert len(found["examples"]) == 4
    assert found["hits"]["truth"].notna().mean() > 0.85
    assert found["by_cell"]["is_de"].mean() < 0.5


def test_the_cohort_shows_what_it_says(tutorial):
    performance = tutorial("cohort_survival")["performance"].set_index("model")
    assert performance.loc["covariates", "gain_low"] > 0
