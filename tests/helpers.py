import anndata as ad
import joblib
import numpy as np
import pandas as pd
from scipy import sparse

import scspatialde as ssd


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
    return ad.AnnData(counts, obs=adata.obs.copy(), var=var, obsm={"spatial": adata.obsm["spatial"]})


def calls(table, truth):
    """Numbers of true and false discoveries."""
    called = table["padj"] < 0.05
    return (called & truth["is_de"]).sum(), (called & ~truth["is_de"]).sum()
