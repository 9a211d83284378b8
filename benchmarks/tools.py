"""The three tools that read cells, called as on a new study: nothing of an earlier call is reused."""

from anndata import AnnData

import scspatialde as ssd

ARMS = {"condition_key": "condition", "reference": "control", "subject_key": "subject"}
SECTIONS = {"library_key": "section"}


def spatialdenet(adata: AnnData, **options: object) -> None:
    """Build the tissue network, and fit."""
    adata.uns.clear()
    ssd.tl.spatialdenet(adata, **ARMS | SECTIONS | options)


def degman(adata: AnnData, **options: object) -> None:
    """Test each cell type, with subjects as the replicates."""
    ssd.tl.degman(adata, **ARMS | {"split_by": "cell_type"} | options)


def coexpression(adata: AnnData, **options: object) -> AnnData:
    """Build each subject's Smoothie network."""
    return ssd.pp.coexpression(adata, subject_key="subject", **SECTIONS | options)


TOOLS = {"SpatialDENet": spatialdenet, "DEGman": degman, "Smoothie": coexpression}
