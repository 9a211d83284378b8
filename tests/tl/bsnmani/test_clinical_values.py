import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scspatialde as ssd
from scspatialde._data.clinical import encode_covariates, read_clinical, unknown_levels

N = 60


def cohort_with(**columns):
    columns = {name: np.resize(np.array(values, dtype=object), N) for name, values in columns.items()}
    return AnnData(obs=pd.DataFrame(columns | {"months": np.arange(1.0, N + 1)}).rename(index=str))


def events(name, values, positive=None):
    return read_clinical(cohort_with(**{name: values}), None, "months", name, (), positive)


@pytest.mark.parametrize(
    ("name", "values", "positive"),
    [
        ("died", ["Y", "no", "yes", "N"], None),
        ("status", ["Deceased", "living", "dead", "censored"], None),
        ("status", ["Dead", "Alive"], "dead"),
        ("censored", ["no", "Y", "N", "yes"], "no"),
        ("status", ["F", "N"], "F"),
        ("Survival", [1, 0], None),
    ],
)
def test_events_are_read_alike_from_the_stored_level(name, values, positive):
    found = events(name, values, positive)
    np.testing.assert_array_equal(found.subjects.y, np.resize([1, 0], N))
    np.testing.assert_array_equal(events(name, values, found.positive).subjects.y, found.subjects.y)


def test_an_outcome_of_mixed_spellings_is_binary():
    found = read_clinical(cohort_with(relapse=["Y", "no", "yes", "N"]), "relapse", None, None, (), None)
    np.testing.assert_array_equal(found.subjects.y, np.resize([1, 0], N))


@pytest.mark.parametrize(
    ("name", "values"),
    [("5-year survival", ["yes", "no"]), ("Survivor", [1, 0]), ("status", ["event", "dead", "censored"])],
)
def test_doubtful_events_are_refused(name, values):
    with pytest.raises(ValueError, match="Pass it as `positive`"):
        events(name, values)


def test_letter_case_makes_no_level_but_in_genotypes():
    cohort = cohort_with(sex=["Male", "female", "male", "Female"], allele=["AA", "Aa", "aa"])
    found = read_clinical(cohort, "months", None, None, ["sex", "allele"], None)
    assert found.terms["level"].tolist() == ["Male", "Aa", "aa"]
    np.testing.assert_array_equal(found.subjects.covariates[:, 0], np.resize([1, 0], N))
    new = cohort_with(sex=["MALE", "FEMALE"], allele=["AA", "Aa", "aa"])
    assert not unknown_levels(new, found.terms)
    np.testing.assert_array_equal(encode_covariates(new, found.terms), found.subjects.covariates)


def test_ages_with_one_word_do_not_become_levels():
    with pytest.raises(ValueError, match=r"'age' holds numbers, but also \['>90'\]"):
        read_clinical(cohort_with(age=[*map(str, range(75, 90)), ">90"]), "months", None, None, "age", None)


@pytest.mark.parametrize("form", ["{} y", "{}%", "{}", "{} Jahre"])
def test_measurements_as_text_are_not_levels(form):
    cohort = ssd.datasets.network_cohort()
    cohort.obs["age"] = [form.format(50 + number % 12) for number in range(cohort.n_obs)]
    cohort.obs["batch"] = [str(1 + number % 12) for number in range(cohort.n_obs)]
    with pytest.raises(ValueError, match="'age' holds numbers as text"):
        read_clinical(cohort, "score", None, None, "age", None)
    assert len(read_clinical(cohort, "score", None, None, "batch", None).terms) == 11
