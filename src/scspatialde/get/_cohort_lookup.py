"""What the plots of a cohort need beyond the public tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.bsnmani.outcomes import SURVIVAL
from .._core.bsnmani.scores import log_rank
from .._data.clinical import read_clinical
from .._data.cohort import builder_of, read_networks
from .._data.fits import read_fit, subnetwork_names
from .._data.labels import label_text, read_column, read_labels
from .._data.options import logger, suggest
from ._cohort_results import coefficients, modules, performance

Names = str | int | Sequence[str | int] | None
#: A column of numbers with no more values than this is drawn as groups.
MAX_NUMERIC_GROUPS = 5
#: What must be the same for scores to be comparable.
OUTCOME_PARAMS = ("outcome", "duration", "event", "positive")


def choose_names(wanted: Names, known: Iterable[str], kind: str) -> list[str]:
    """Return the wanted names, or all. A number may stand for a subnetwork."""
    names = dict.fromkeys(known)
    if wanted is None:
        return list(names)
    chosen = []
    for each in [wanted] if isinstance(wanted, str | int | np.integer) else wanted:
        name = label_text(each) if label_text(each) in names else f"subnetwork_{each}"
        if name not in names:
            raise KeyError(f"No {each!r} among the {kind}. {suggest(each, names)}")
        chosen.append(name)
    if not chosen:
        raise ValueError(f"The list of {kind} is empty. {suggest('', names)}")
    return list(dict.fromkeys(chosen))


def fit_params(cohort: AnnData, key: str, tool: str) -> dict[str, Any]:
    """Return the settings that a tool ran with."""
    return dict(read_fit(cohort, key, tool)["params"])


def gene_order(cohort: AnnData, modules_key: str | None, fit_key: str | None = None) -> pd.DataFrame:
    """Return the table of modules, or the genes as they stand if none is wanted or has been made."""
    if modules_key is None or (modules_key == "modules" and modules_key not in cohort.uns):
        return pd.DataFrame({"gene": cohort.var_names, "module": None, "hub": False})
    if fit_key not in (None, source := fit_params(cohort, modules_key, "modules")["key"]):
        raise ValueError(
            f"The modules under {modules_key!r} are of the fit {source!r}. Run `tl.modules` with `key={fit_key!r}`, or "
            "pass another `modules_key`, or None."
        )
    return modules(cohort, modules_key)


def mean_network(cohort: AnnData, subjects: Names, network_key: str) -> tuple[np.ndarray, list[str]]:
    """Return the mean of the subjects' networks, and the subjects."""
    networks, names = read_networks(cohort, network_key), choose_names(subjects, cohort.obs_names, "subjects")
    chosen = cohort.obs_names.isin(names)
    return networks.mean(axis=0, where=chosen[:, None, None], dtype=np.float64), names


def subject_loadings(cohort: AnnData, key: str) -> pd.DataFrame:
    """Return subjects by subnetworks."""
    names = subnetwork_names(fit_params(cohort, key, "bsnmani")["n_subnetworks"])
    return pd.DataFrame(np.asarray(_read_slot(cohort, "obsm", f"X_{key}", "bsnmani")), columns=names)


def clinical_variables(cohort: AnnData, key: str, names: str | Sequence[str] | None) -> dict[str, pd.Series]:
    """Return columns of ``obs`` as floats or categories; by default the fit's outcome or event, and its covariates."""
    if names is None:
        info = read_fit(cohort, key, "bsnmani")
        outcome = info["params"].get("outcome") or info["params"].get("event")
        names = [outcome, *info["terms"]["covariate"]] if outcome else []
    variables = {}
    for name in [names] if isinstance(names, str) else names:
        column, (codes, levels) = read_column(cohort, name, "variables"), read_labels(cohort, name, "variables")
        if pd.api.types.is_numeric_dtype(column) and len(levels) > MAX_NUMERIC_GROUPS:
            variables[name] = pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan))
        else:
            variables[name] = pd.Series(pd.Categorical.from_codes(codes, levels))
    return variables


def chain_draws(cohort: AnnData, key: str) -> dict[str, np.ndarray]:
    """Return chains by draws for each coefficient, in the unit of its table, and for each variance."""
    variances = dict(read_fit(cohort, key, "bsnmani")["draws"])
    if (raw := variances.pop("coefficients", None)) is None:
        return dict(sorted(variances.items()))
    table = coefficients(cohort, key)
    scaled = np.moveaxis(raw * table["unit"].to_numpy(), -1, 0)
    return dict(zip(table["term"], scaled, strict=True)) | dict(sorted(variances.items()))


def run_scores(cohort: AnnData, keys: str | Sequence[str] | Mapping[str, str]) -> pd.DataFrame:
    """Return the scores of cross-validations, with a ``run`` that names each by what sets it apart."""
    runs = [keys] if isinstance(keys, str) else list(keys.values() if isinstance(keys, Mapping) else keys)
    if not runs:
        raise ValueError("`key` is empty. Pass the `key_added` of one or more runs of `tl.cross_validate`.")
    infos = [read_fit(cohort, key, "cross_validate") for key in runs]
    if len({tuple(info["params"].get(name) for name in OUTCOME_PARAMS) for info in infos}) > 1:
        raise ValueError(f"The runs {runs} predict different outcomes. Plot each on its own axes.")
    choices = pd.DataFrame([_choices(cohort, info["folds"]) for info in infos])
    labels = [", ".join(row) for row in choices.loc[:, choices.nunique() > 1].to_numpy()]
    labels = list(map(str, keys)) if isinstance(keys, Mapping) else labels if len({*labels}) == len(runs) else runs
    return pd.concat([performance(cohort, key).assign(run=label) for key, label in zip(runs, labels, strict=True)])


def risk_groups(cohort: AnnData, key: str) -> tuple[pd.DataFrame, float | None]:
    """Return each subject's ``group``, ``duration`` and ``event``, and the stored p-value if it is about these."""
    info = read_fit(cohort, key, "cross_validate")
    if (params := info["params"])["kind"] != SURVIVAL:
        raise ValueError(f"{key!r} has no risk groups. Run `tl.cross_validate` with `duration` and `event`.")
    groups = _read_slot(cohort, "obs", f"{key}_risk", "cross_validate")
    # The outcome alone, so that the fit's warnings about other columns are not repeated.
    outcome = {name: read_column(cohort, params[name], name) for name in ("duration", "event")}
    grouped = AnnData(obs=pd.DataFrame(outcome)[groups.notna()].rename(columns=params))
    rows, subjects, *_ = read_clinical(grouped, None, params["duration"], params["event"], (), params["positive"])
    assert subjects.duration is not None
    table = pd.DataFrame(
        {"group": groups.dropna().to_numpy()[rows], "duration": subjects.duration, "event": subjects.y > 0}
    )
    chi_square = log_rank(subjects.duration, subjects.y, (table["group"] == "high").to_numpy()) ** 2
    if len(table) == len(info["subjects"]) and np.isclose(chi_square, info["log_rank"]["chi_square"]):
        return table, float(info["log_rank"]["pval"])
    logger.warning("Subjects or outcomes have changed since `tl.cross_validate`, so its p-value is left out.")
    return table, None


def _choices(cohort: AnnData, folds: pd.DataFrame) -> dict[str, str]:
    builders = [builder_of(cohort, key).get("method", key) for key in sorted(set(folds["network_key"]))]
    sizes = sorted({folds["n_subnetworks"].min(), folds["n_subnetworks"].max()})
    return {"builder": " or ".join(builders), "q": f"q = {' to '.join(map(str, sizes))}"}


def _read_slot(cohort: AnnData, slot: str, name: str, tool: str) -> Any:
    if name not in getattr(cohort, slot):
        raise KeyError(f"`{slot}[{name!r}]` is gone. Run `tl.{tool}` again.")
    return getattr(cohort, slot)[name]
