"""Compare two conditions whose sections hold different regions.

Run this as a script, or cell by cell in an editor that reads `# %%` marks.
"""

# %% [markdown]
# ## The data
# For your own study, read each section, and join them with `anndata.concat(sections, label="section")`. You need raw
# counts, coordinates in `obsm["spatial"]`, and columns of `obs` for the condition, the subject and the section.
# In this simulation the treated sections also hold more of some regions, as when a cut falls elsewhere.

# %%
import anndata as ad

import scspatialde as ssd

adata = ssd.datasets.tissue_study(region_imbalance=2)
print(adata.obs.groupby("condition", observed=True)["region"].value_counts(normalize=True).unstack().round(2))

# %% [markdown]
# ## The test
# One call builds the tissue network, fits every gene and tests with subjects as the replicates.

# %%
ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
results = ssd.get.de_results(adata, "spatialdenet").set_index("gene").join(adata.var["is_de"])
hits = results[results["padj"] < 0.05].sort_values("pval")
print(f"{len(hits)} hits, of which {hits['is_de'].sum()} are true")
ssd.pl.volcano(adata)
ssd.pl.gene(adata, hits.index[0])

# %% [markdown]
# ## What the adjustment removed
# The unadjusted test compares whole sections, as pseudobulk does. Genes that only it finds differ because the mix of
# regions differs. Their open points (unadjusted) are apart, their filled points are level, and their field shows why.

# %%
by_mix = results[(results["unadjusted_padj"] < 0.05) & (results["padj"] >= 0.05)].sort_values("unadjusted_pval")
print(f"{len(by_mix)} genes differ only before adjusting, of which {by_mix['is_de'].sum()} truly changed")
ssd.pl.gene(adata, by_mix.index[0], color="field")

# %% [markdown]
# ## Saving
# The results travel with the object, and follow its genes when it is subset.

# %%
adata.write_h5ad("study.h5ad")
reloaded = ad.read_h5ad("study.h5ad")
print(ssd.get.de_results(reloaded[:, hits.index[:5]])[["gene", "log2fc", "log2fc_low", "log2fc_high", "padj"]])
