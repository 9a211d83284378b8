"""What the tools of a cohort share: their model arguments, and where their results go."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import pandas as pd
from anndata import AnnData

from .._core.bsnmani.fit import Settings
from .._core.bsnmani.networks import pack
from .._core.types import Floats, Ints
from .cohort import POSITION, read_networks
from .counts import check_gene_names
from .limits import check_magnitude
from .options import check_adata, check_count, check_key, check_variant, check_writable, suggest
from .results import check_format

MIN_GENES, MIN_SUBJECTS, MAX_SUBJECTS, MAX_SUBNETWORKS = 3, 2, 10_000, 30


def read_settings(cohort: AnnData, n_subnetworks: int | None, center: bool, variant: str) -> Settings:
    """Check the cohort's size and the arguments that define the model."""
    check_variant(variant)
    if cohort.n_vars < MIN_GENES or not MIN_SUBJECTS <= cohort.n_obs <= MAX_SUBJECTS:
        raise ValueError(
            f"The cohort has {cohort.n_obs:,} subjects and {cohort.n_vars} genes. The model needs {MIN_SUBJECTS} to "
            f"{MAX_SUBJECTS:,} subjects, one a row, and at least {MIN_GENES} genes."
        )
    if not cohort.obs_names.is_unique:
        repeated = cohort.obs_names[cohort.obs_names.duplicated()].unique()[:5].tolist()
        raise ValueError(f"Subjects are repeated, such as {repeated}. Keep one row for each, or rename different ones.")
    if n_subnetworks is not None:
        check_count(n_subnetworks, "n_subnetworks")
        if n_subnetworks > (most := min(cohort.n_vars - 1, MAX_SUBNETWORKS)):
            raise ValueError(f"`n_subnetworks` can be at most {most} here. Leave it out to have it chosen.")
    return Settings(variant == "published", bool(center), None if n_subnetworks is None else int(n_subnetworks))


def read_edges(cohort: AnnData, key: str, rows: Ints | None = None) -> Floats:
    """Return a copy of the subjects' edges. Refuse a repeated network, which would leak across folds."""
    edges = pack(read_networks(cohort, key))
    edges = edges if rows is None else edges[rows]
    names = cohort.obs_names[slice(None) if rows is None else rows]
    seen: dict[int, int] = {}
    for number, row in enumerate(edges):
        if row.any() and (first := seen.setdefault(hash(row.tobytes()), number)) != number:
            raise ValueError(f"{names[first]!r} and {names[number]!r} have the same network. Keep each subject once.")
    if len(seen) < 2:
        raise ValueError(f"The networks in `obsm[{key!r}]` have no edges, so there is nothing to learn.")
    check_magnitude(max(edges.max(), -edges.min()), f"`obsm[{key!r}]`")
    return edges


def subnetwork_names(n_subnetworks: int) -> list[str]:
    """Return their names in tables."""
    return [f"subnetwork_{number + 1}" for number in range(n_subnetworks)]


def module_names(n_modules: int) -> list[str]:
    """Return their names in tables."""
    return [f"module_{number + 1}" for number in range(n_modules)]


def fitted_genes(cohort: AnnData, info: Mapping[str, Any]) -> pd.Index:
    """Return the genes of a fit, under the names that they have now if they are still in the cohort."""
    check_gene_names(cohort)
    positions = info["projection"]["positions"]
    current = dict(zip(cohort.var.get(POSITION, []), cohort.var_names, strict=False))
    stored = info["subnetworks"]["gene"].iloc[: len(positions)]
    return pd.Index([current.get(*each) for each in zip(positions, stored, strict=True)], dtype=object)


def fit_checksum(info: Mapping[str, Any]) -> int:
    """Return a number that changes with a fit's subnetworks, and not with subsetting or saving."""
    return crc32(info["subnetworks"]["weight"].to_numpy(dtype="<f8").tobytes())


def check_free(cohort: AnnData, key: str, tool: str, slots: Mapping[str, str]) -> None:
    """Refuse a key under which anything but this tool's results is stored. ``slots`` maps keys to attributes."""
    check_key(key, "key_added")
    check_writable(cohort)
    if tool_of(cohort.uns.get(key)) == tool:
        return
    for name, slot in [(key, "uns"), *slots.items()]:
        if name in getattr(cohort, slot):
            raise ValueError(f"`{slot}[{name!r}]` holds something else, which would be lost. Change `key_added`.")


def read_fit(cohort: AnnData, key: str, tool: str) -> dict[str, Any]:
    """Return ``uns[key]``, or say which call makes it."""
    check_adata(cohort)
    check_format(info := cohort.uns.get(key), key)
    if tool_of(info) != tool:
        stored = [name for name, value in cohort.uns.items() if tool_of(value) == tool]
        remedy = f"Or pass another `key`. {suggest(key, stored)}" if stored else ""
        raise KeyError(f"No results of `tl.{tool}` under {key!r}. Run it first. {remedy}".strip())
    return dict(info)


def tool_of(value: object) -> str | None:
    """Return the tool that wrote an entry of ``uns``, if any did."""
    is_ours = isinstance(value, Mapping) and "format_version" in value
    return value.get("params", {}).get("tool") if is_ours and isinstance(value, Mapping) else None
