import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import fingerprint, outside_file
from scipy import stats
from statsmodels.stats.multitest import multipletests

import scspatialde as ssd
from scspatialde._core.enrichment import upper_tail

GENES = [f"G{number}" for number in range(60)]
SETS = {"rising": GENES[:8], "NK/T $x$": GENES[10:18], "mixed": GENES[5:15], "untested": [*GENES[45:], "ABSENT"]}


def with_results(genes, *tables):
    """An object with results as the tools store them: a split for each table of `log2fc` and `padj`."""
    adata = ad.AnnData(np.zeros((2, len(genes))), var=pd.DataFrame(index=genes))
    tables = [
        pd.DataFrame(table, genes).assign(
            pval=table["padj"], status=np.where(np.isnan(table["padj"]), "too_few_counts", "ok")
        )
        for table in tables
    ]
    numbered = [table.add_suffix(f"_{number}") for number, table in enumerate(tables)]
    adata.varm["spatialdenet"] = tables[0] if len(tables) == 1 else pd.concat(numbered, axis=1)
    splits = [f"type{number}" for number in range(len(tables))]
    adata.uns["spatialdenet"] = {
        "format_version": 1,
        "params": {"tool": "spatialdenet", "variant": "default"},
        "comparisons": pd.DataFrame({"split": splits, "contrast": "b vs a", "compared": "b"}, splits),
    }
    return adata


@pytest.fixture
def adata():
    """Of 50 tested genes, 10 rise and 10 fall. The second split is a joint test, of all 60."""
    directed = {"log2fc": np.repeat([1.0, -1, 1], [10, 10, 40]), "padj": np.repeat([0.01, 0.5, np.nan], [20, 30, 10])}
    return with_results(GENES, directed, {"log2fc": np.nan, "padj": np.repeat([0.01, 0.08, 0.5], [12, 6, 42])})


def enrich(adata, gene_sets=SETS, *key, **options):
    ssd.tl.enrich(adata, gene_sets, *key, **options)
    return ssd.get.enrichment(adata)


@pytest.mark.parametrize(("n_genes", "n_listed"), [(6, 6), (40, 1), (40, 35), (20_000, 900)])
def test_tails_are_scipys(n_genes, n_listed):
    rng = np.random.default_rng(0)
    size = rng.integers(1, min(n_genes, 150) + 1, 200)
    overlap = rng.integers(np.maximum(size + n_listed - n_genes, 0), np.minimum(size, n_listed) + 1)
    expected = stats.hypergeom.sf(overlap - 1, n_genes, size, n_listed)
    np.testing.assert_allclose(upper_tail(overlap, size, n_listed, n_genes, np.zeros(200)), expected, rtol=1e-8)
    favoured = stats.nchypergeom_fisher.sf(overlap - 1, n_genes, size, n_listed, 3)
    np.testing.assert_allclose(upper_tail(overlap, size, n_listed, n_genes, np.log([3] * 200)), favoured, atol=1e-6)


def test_each_list_is_tested_against_the_genes_of_its_own_test(adata):
    lists = {
        ("type0", "up"): (GENES[:10], GENES[:50]),
        ("type0", "down"): (GENES[10:20], GENES[:50]),
        ("type1", "any"): (GENES[:12], GENES),
    }
    found = dict(list(enrich(adata).groupby(["split", "direction"])))
    assert found.keys() == lists.keys()
    for name, (hits, background) in lists.items():
        table = found[name]
        assert sorted(table["term"]) == sorted(SETS)
        assert table["pval"].is_monotonic_increasing
        np.testing.assert_allclose(table["padj"], multipletests(table["pval"], method="fdr_bh")[1])
        for row in table.itertuples():
            is_hit, in_set = np.isin(background, hits), np.isin(background, SETS[row.term])
            counts = stats.contingency.crosstab(is_hit, in_set).count
            assert row.pval == pytest.approx(stats.fisher_exact(counts, alternative="greater").pvalue)
            assert row.fold_enrichment == pytest.approx(in_set[is_hit].mean() / in_set.mean())
            assert row.genes == [gene for gene in hits if gene in SETS[row.term]]


def test_options_choose_hits_and_sets(adata):
    table = enrich(adata, fdr=0.1, min_size=6, max_size=9)
    assert set(table.query("split == 'type1'")["n_listed"]) == {18}
    assert set(table["term"]) == {"rising", "NK/T $x$"}


def test_the_null_is_calibrated_when_sets_favour_the_tested_genes():
    rng, genes = np.random.default_rng(0), np.array([f"G{number}" for number in range(3000)])
    tested = np.arange(3000) < 2000
    tables = [
        {"log2fc": rng.normal(size=3000), "padj": np.where(tested, rng.random(3000) / 8, np.nan)} for _ in range(30)
    ]
    sets = {f"set{number}": rng.choice(genes[tested], rng.integers(100, 400), replace=False) for number in range(100)}
    table = enrich(with_results(genes, *tables), sets)
    assert 0.03 < (table["pval"] < 0.05).mean() < 0.055
    assert (table.groupby(["split", "direction"])["padj"].min() < 0.05).mean() < 0.12


@pytest.mark.parametrize("measure", ["mean", "precision"])
def test_a_set_is_not_enriched_for_being_well_expressed(measure):
    rng, genes = np.random.default_rng(0), np.array([f"G{number}" for number in range(2000)])
    level = np.linspace(0.01, 1, 2000)
    hit = rng.random(2000) < 0.3 * level**2
    columns = {"mean_reference": level, "mean_compared": level} if measure == "mean" else {"log2fc_se": 1 / level}
    adata = with_results(genes, {"log2fc": 1.0, "padj": np.where(hit, 0.01, 0.5), **columns})
    sets = {f"high{number}": rng.choice(genes[1200:], 100, replace=False) for number in range(200)}
    pval = enrich(adata, sets | {"true": genes[hit][::10]}).set_index("term")["pval"]
    assert pval.pop("true") < 1e-10
    assert 0.01 < (pval < 0.05).mean() < 0.08


def test_files_as_people_save_them_and_tables_give_the_same(adata, tmp_path):
    expected = enrich(adata)
    lines = ["\t".join([f'"{name}"', "G20 G21 β", *genes, f" {genes[0]} ", "", ""]) for name, genes in SETS.items()]
    path = tmp_path / "sets.gmt"
    path.write_bytes(("\r\n\t\t\r\n".join(lines) + "\r\n\r\nno genes\r\n").encode("utf-8-sig"))
    table = pd.DataFrame([(name, gene, 1.0) for name in SETS for gene in SETS[name]] * 2 + [("rising", None, 1.0)])
    table = table.set_axis(["source", "target", "weight"], axis=1).astype({"source": "category"})
    for gene_sets in (path, str(path), table, {name: set(genes) for name, genes in SETS.items()}):
        pd.testing.assert_frame_equal(enrich(adata, gene_sets), expected)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Our sets\n\nIFN-µ, é\t\tG0\tG1\tG2\n", "cp1252"),
        ("IFN-µ, é\t\tG0\tG1\tG2\r", "utf-16"),
        ("IFN-µ,\xa0e\u0301\tna\tG0,1.0\tG1,0.5\tg2,1.0", "utf-8"),
        ('"IFN-µ, é",na,G0,G1,G2,,\n,,,,,,\n', "utf-8"),
        ("IFN-µ, é;na;G0;G1;G2", "utf-8"),
        ("Our sets\n,Target,Source\n" + "".join(f'{row},G{row},"IFN-µ, é"\n' for row in range(3)), "utf-8"),
    ],
)
def test_other_layouts_and_encodings(adata, tmp_path, text, encoding):
    (path := tmp_path / "sets.txt").write_bytes(text.encode(encoding))
    pd.testing.assert_frame_equal(enrich(adata, path, encoding=encoding), enrich(adata, {"IFN-µ, é": GENES[:3]}))
    if encoding != "utf-8":
        with pytest.raises(ValueError, match="`encoding`"):
            enrich(adata, path)


def test_sets_of_one_name_stay_apart(adata, tmp_path):
    (path := tmp_path / "sets.gmt").write_text("a\tKEGG\tG0\tG1\tG2\na\tGO\tG3\tG4\tG5\nG9 up\tG9\tG0\tG3\tG6\n")
    assert set(enrich(adata, path)["term"]) == {"a (KEGG)", "a (GO)", "G9 up"}


def test_a_file_without_descriptions_is_refused(adata, tmp_path):
    (path := tmp_path / "sets.gmt").write_text("\n".join("\t".join([name, *genes]) for name, genes in SETS.items()))
    with pytest.raises(ValueError, match=r"second field.*'G0'"):
        enrich(adata, path)


def test_letter_case_counts_where_it_tells_genes_apart():
    adata = with_results(["Cad", "cad", "C1orf43", "w", "y"], {"log2fc": 1.0, "padj": np.zeros(5)})
    assert enrich(adata, {"a": ["cad", "C1ORF43", "w"]})["genes"][0] == ["cad", "C1orf43", "w"]


def test_a_marker_of_several_genes_counts_once(adata):
    expected = enrich(adata)
    mapping = {"G0": ["CD3D", "CD3E", "CD3G"], "G1": "CD4"}
    sets = SETS | {"rising": ["CD3D", "CD3E", "CD3G", "CD4", *GENES[2:8]]}
    pd.testing.assert_frame_equal(enrich(adata, sets, gene_symbols=mapping), expected)

    adata.var["symbol"] = pd.Categorical([f"S{gene}" for gene in GENES])
    sets = {name: [f"S{gene}" for gene in genes] for name, genes in SETS.items()}
    pd.testing.assert_frame_equal(enrich(adata, sets, gene_symbols="symbol"), expected)


@pytest.mark.filterwarnings("ignore:.*([Zz]arr|shard)")  # Notices of anndata's future defaults.
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_results_survive_subsetting_and_saving(adata, tmp_path, suffix):
    expected = enrich(adata)
    getattr(adata[:, 3:].copy(), f"write_{suffix}")(tmp_path / f"study.{suffix}")
    found = ssd.get.enrichment(getattr(ad, f"read_{suffix}")(tmp_path / f"study.{suffix}"))
    pd.testing.assert_frame_equal(found.drop(columns="genes"), expected.drop(columns="genes"))
    assert found["genes"][0] == GENES[3:8]


def test_results_of_earlier_hits_are_refused(adata):
    enrich(adata)
    adata.varm["spatialdenet"]["log2fc_0"] *= -1
    with pytest.raises(ValueError, match=r"changed since `tl\.enrich`"):
        ssd.get.enrichment(adata)


@pytest.mark.parametrize(
    ("gene_sets", "options", "message"),
    [
        ({"a": ["x", "y"]}, {}, "share no genes.*species and the letter case"),
        ({"a": ["G0", *map(str.lower, GENES)]}, {}, "60 would match but for letter case.*species"),
        ({}, {}, "holds no genes"),
        ("KEGG_2021", {}, "not downloaded"),
        (GENES, {}, "GMT file, a dict"),
        (pd.DataFrame({"set": ["a"], "gene": ["G0"]}), {}, "'source'"),
        (SETS, {"key": "degman"}, r"tl\.degman"),
        (SETS, {"key": "modules"}, r"tl\.modules"),
        (SETS, {"fdr": 1e-9}, "no hits"),
        (SETS, {"fdr": 5}, "between 0 and 1"),
        (SETS, {"min_size": 30}, "No set has between"),
        (SETS, {"gene_symbols": {"CD3": "CD3E"}}, "must be in `var_names`"),
        (SETS, {"gene_symbols": "symbol"}, "not a column"),
        (SETS, {"key_added": "spatialdenet"}, "would be lost"),
    ],
)
def test_bad_input_is_refused(adata, gene_sets, options, message):
    before = fingerprint(adata)
    with pytest.raises((KeyError, ValueError, TypeError, FileNotFoundError), match=message):
        ssd.tl.enrich(adata, gene_sets, **options)
    assert fingerprint(adata) == before


@pytest.mark.parametrize("variant", ["default", "published"])
def test_degman_gives_its_own_hits_and_all_genes_that_it_examined(cells, variant):
    ssd.tl.degman(cells, "condition", reference="control", subject_key=None, variant=variant)
    hits, table = ssd.get.de_results(cells, "degman"), enrich(cells, {"all": cells.var_names}, "degman")
    assert sorted(table["genes"].sum()) == sorted(hits["gene"][hits["hit"]])
    assert set(table["n_background"]) == {hits["status"].isin(["ok", "filtered"]).sum()}


def test_planted_genes_of_spatialdenet_are_enriched(fitted):
    table = enrich(
        fitted, {"planted": fitted.var_names[fitted.var["is_de"]], "rest": fitted.var_names[~fitted.var["is_de"]]}
    )
    assert set(table.query("padj < 0.05")["term"]) == {"planted"}


def test_a_table_of_spatialdata_is_enriched_in_place(adata):
    spatialdata = pytest.importorskip("spatialdata")
    sdata = spatialdata.SpatialData(tables={"cells": adata.copy(), "other": adata.copy()})
    ssd.tl.enrich(sdata, SETS, table_key="cells")
    pd.testing.assert_frame_equal(ssd.get.enrichment(sdata.tables["cells"]), enrich(adata))


def test_interferon_tops_the_stimulated_cells():
    adata = ad.read_h5ad(outside_file("kang_ifnb.h5ad"))
    adata = adata[adata.obs["cell_type"] == "B cells"].copy()
    ssd.tl.degman(adata, "condition", reference="ctrl", subject_key=None)
    table = enrich(adata, outside_file("reactome_human.gmt"), "degman")
    assert table.query("direction == 'up'")["term"].iloc[0].startswith("Interferon")
    with pytest.raises(ValueError, match="another species"):
        ssd.tl.enrich(adata, outside_file("reactome_mouse.gmt"), "degman")


@pytest.mark.parametrize(
    "dates",
    [
        ["2-Sep", "5-Mar", "1-Mar"],
        ["02. Sep", "05.Mär", "01. Mrz"],
        ["Sep-02", "Mar-05", "Mar-01"],
        ["2021-09-02", "2021-03-05", "3/1/2021"],
    ],
)
def test_genes_that_a_spreadsheet_made_dates(tmp_path, caplog, dates):
    genes = ["Septin2", "MARCH5", "MARCHF1", *GENES]
    adata = with_results(genes, {"log2fc": 1.0, "padj": np.repeat([0.01, 0.5], [5, 58])})
    (path := tmp_path / "sets.gmt").write_text("\t".join(["set", "", "G0", *dates]), encoding="utf-8")
    assert enrich(adata, path)["genes"].item() == ["Septin2", "MARCH5", "G0"]
    assert f"left out: ['{dates[2]}']" in caplog.text


@pytest.mark.parametrize("tool", ["degman", "spatialdenet"])
def test_programs_in_which_subjects_differ_are_discounted(tool):
    """A random third of the genes change, and the first program. The subjects give the second a p of 0.01."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(8), 40)
    programs = rng.normal(0, 0.3, (8, 15))
    programs[:, 0] += np.repeat([-2, 0.5], 4)  # On the whole no better expressed than the rest.
    programs[:, 1] = [-0.7, -0.1, -0.6, -0.2, 0, 0.6, 0.1, 0.5]
    logs = rng.normal(0, 0.15, (8, 600)) + np.repeat(programs, 40, axis=1) + rng.normal(1, 0.5, 600)
    logs[4:] += rng.choice([-1.2, 0, 0, 0, 0, 1.2], 600)
    adata = ad.AnnData(rng.poisson(np.exp(logs)[subject]), obsm={"spatial": rng.random((320, 2))})
    adata.obs["subject"], adata.obs["arm"] = subject, np.where(subject > 3, "b", "a")
    options = {"library_key": "subject"} if tool == "spatialdenet" else {}
    getattr(ssd.tl, tool)(adata, "arm", reference="a", subject_key="subject", **options)
    sets = {f"program{number}": genes for number, genes in enumerate(np.split(adata.var_names.to_numpy(), 15))}
    table = enrich(adata, sets, tool).query("direction == 'up'").set_index("term")
    chance = table.loc["program1"]
    assert table.loc["program0", "padj"] < 1e-6
    assert chance["pval"] > 1000 * stats.hypergeom.sf(chance["n_overlap"] - 1, 600, 40, chance["n_listed"])


def test_programs_in_which_subjects_differ_give_few_false_sets():
    """Without the allowance, about half of such lists have one."""
    rng, subject, n_false = np.random.default_rng(0), np.repeat(np.arange(8), 40), 0
    for _ in range(10):
        logs = rng.normal(0, 0.15, (8, 1000)) + np.repeat(rng.normal(0, 0.6, (8, 25)), 40, axis=1) + 1
        logs[4:] += rng.choice([-1, 0, 0, 0, 0, 1], 1000)
        adata = ad.AnnData(rng.poisson(np.exp(logs)[subject]))
        adata.obs["subject"], adata.obs["arm"] = subject, np.where(subject > 3, "b", "a")
        ssd.tl.degman(adata, "arm", reference="a", subject_key="subject")
        sets = {str(number): genes for number, genes in enumerate(np.split(adata.var_names.to_numpy(), 25))}
        n_false += (enrich(adata, sets, "degman").groupby("direction")["padj"].min() < 0.05).sum()
    assert n_false <= 3
