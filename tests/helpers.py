import os
import warnings
from pathlib import Path

import anndata as ad
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scspatialde as ssd

DATA = Path(os.environ.get("SCSPATIALDE_DATA", Path(__file__).parents[2] / "shared" / "data"))


def outside_file(name):
    if not (path := DATA / name).exists():
        pytest.skip(f"{name} is not in the folder that SCSPATIALDE_DATA names")
    return path


def load(name):
    return ad.read_h5ad(outside_file(f"{name}.h5ad"))


def degman(adata, condition_key="condition", **options):
    ssd.tl.degman(adata, condition_key, **{"reference": "control", "subject_key": None} | options)
    return ssd.get.de_results(adata, options.get("key_added", "degman")).set_index("gene")


def two_groups(control, treated):
    """An object from two arrays of cells by genes."""
    counts = np.vstack([np.reshape(group, (len(group), -1)) for group in (control, treated)])
    adata = ad.AnnData(counts)
    adata.obs["condition"] = ["control"] * len(control) + ["treated"] * len(treated)
    return adata


def run(adata, condition_key="condition", **options):
    options = {"reference": "control", "subject_key": "subject", "library_key": "section"} | options
    ssd.tl.spatialdenet(adata, condition_key, **options)
    return ssd.get.de_results(adata, options.get("key_added", "spatialdenet")).set_index("gene")


def assert_same_results(table, expected, tolerance=1e-4):
    table = table.loc[expected.index]
    assert table["status"].tolist() == expected["status"].tolist()
    np.testing.assert_allclose(table["log2fc"], expected["log2fc"], atol=tolerance)
    np.testing.assert_allclose(
        np.log(table["pval"]), np.log(expected["pval"]), rtol=10 * tolerance, atol=10 * tolerance
    )


def fingerprint(adata):
    matrix = adata.X
    arrays = (matrix.data, matrix.indices, matrix.indptr) if sparse.issparse(matrix) else matrix
    slots = [sorted(map(str, slot)) for slot in (adata.uns, adata.varm, adata.obsm, adata.obsp, adata.layers)]
    return joblib.hash([arrays, adata.obs.to_csv(), str(adata.obs.dtypes), adata.var.to_csv(), slots])


def with_genes(adata, **columns):
    counts = sparse.hstack([adata.X, np.column_stack(list(columns.values()))], format="csr", dtype=np.float32)
    var = pd.DataFrame(index=[*adata.var_names, *columns])
    return ad.AnnData(counts, obs=adata.obs.copy(), var=var, obsm=dict(adata.obsm))


def calls(table, truth):
    """Numbers of true and false discoveries."""
    called = table["padj"] < 0.05
    return (called & truth["is_de"]).sum(), (called & ~truth["is_de"]).sum()


def by_subject(adata, values):
    """Give each cell its subject's value. The controls come first."""
    return np.asarray(values)[adata.obs["subject"].cat.codes]


def thin(adata, values, log2fc):
    """Change each gene by ``log2fc`` for each unit of the cells' ``values``."""
    change = np.outer(np.asarray(values, dtype=float), log2fc)
    kept = np.random.default_rng(0).binomial(adata.X.toarray().astype(int), 2 ** (change - change.max(axis=0)))
    adata.X = sparse.csr_matrix(kept, dtype=np.float32)


def reloaded(adata, path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*([Zz]arr|shard)")  # Notices of anndata's future defaults.
        getattr(adata, f"write_{path.suffix[1:]}")(path)
        return getattr(ad, f"read_{path.suffix[1:]}")(path)
