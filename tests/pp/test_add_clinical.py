import datetime as dt
import logging
import zipfile

import anndata as ad
import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import fingerprint, outside_file
from hypothesis import given
from hypothesis import strategies as st

import scspatialde as ssd

CLEAN = pd.DataFrame(
    {
        "patient": ["p1", "p2", "p3"],
        "âge": [61, 48, 75],
        "size": [1.5, np.nan, -0.25],
        "plaque": ["None", "Sévère, left; old", None],
        "died": ["yes", "no", "yes"],
        "code": ["007", "010", "120"],
        "seen": ["2020-03-04", None, "2021-12-31"],
    }
)


def cohort_of(subjects=("p1", "p2", "p3")):
    return ssd.pp.cohort_from_networks([np.eye(2)] * len(subjects), subjects=subjects, genes=["a", "b"])


def joined(table, subjects=("p1", "p2", "p3"), on="patient", **options):
    cohort = cohort_of(subjects)
    ssd.pp.add_clinical(cohort, table, on=on, **options)
    return cohort.obs


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    path = tmp_path_factory.mktemp("tables") / "clinical.csv"
    return save


def test_values_follow_their_subjects():
    obs = joined(CLEAN, ["p3", "p1"])
    assert obs.columns.tolist() == CLEAN.columns[1:].tolist()
    assert obs["âge"].tolist() == [75, 61]
    assert obs["plaque"].isna().tolist() == [True, False]
    assert obs.loc["p1", ["plaque", "died", "code"]].tolist() == ["None", "yes", "007"]
    pd.testing.assert_frame_equal(joined(CLEAN.set_index("patient"), ["p3", "p1"]), obs)


@given(
    sep=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    bom=st.sampled_from(["", "\ufeff"]),
    title=st.sampled_from(["", "Table 1\n\n", "Patient\n", "Patient, age; size\n", "sep=;\n"]),
    note=st.sampled_from(["", "\n* Capped, see a, b, c, d, e, f, g, h; or not\n"]),
    on=st.sampled_from(["patient", " PATIENT "]),
    gap=st.sampled_from(["", "NA", "NaN", "N/A", ".", "n.a.", "#DIV/0!"]),
    quoting=st.sampled_from([0, 1]),
    padded=st.booleans(),
    order=st.permutations(range(7)),
)
def test_a_file_reads_alike_however_saved(saved, sep, decimal, end, bom, title, note, on, gap, quoting, padded, order):
    table = CLEAN.iloc[::-1, order].rename(columns={"patient": on, "size": "size "})
    lines = table.to_csv(sep=sep, decimal=decimal, na_rep=gap, quoting=quoting, index=False).splitlines()
    text = "".join(f"{sep}{line}{sep}\n{sep * 8}\n" if padded else f"{line}\n" for line in lines)
    path = saved((bom + title + text + note).replace("\n", end))
    pd.testing.assert_frame_equal(joined(path), joined(CLEAN), check_like=True)


def test_workbooks(tmp_path):
    path = tmp_path / "clinical.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame().to_excel(writer, sheet_name="empty")
        dated = CLEAN.assign(seen=pd.to_datetime(CLEAN["seen"]))
        dated.to_excel(writer, sheet_name="first", startrow=2, startcol=1, index=False)
        pd.DataFrame({"patient": ["p1"], "id": [1], "x": [1.234]}).to_excel(writer, sheet_name="second")
    pd.testing.assert_frame_equal(joined(path, sheet="first"), joined(CLEAN))
    assert joined(path, ["1"], on="id")["x"].tolist() == [1.234]
    with pytest.raises(ValueError, match=r"'first', 'second'.*`sheet`"):
        joined(path)


def test_a_merged_cell_counts_for_all_its_subjects(tmp_path):
    book = openpyxl.Workbook()
    for row in ["patient", "arm", "size"], [None, None, "first", "last"], ["p1", "a", 1, 2], ["p2", None, 3, 4]:
        book.active.append(row)
    book.active.append(["p3", "b", 5, 6])
    book.active.append([None, None, 7, 8])
    for cells in "A1:A2", "B1:B2", "C1:D1", "B3:B4", "A5:A6", "H20:H22":
        book.active.merge_cells(cells)
    book.save(tmp_path / "clinical.xlsx")
    expected = {"arm": ["a", "a", "b"], "first": [1, 3, 5], "last": [2, 4, 6]}
    assert joined(tmp_path / "clinical.xlsx").to_dict("list") == expected


def test_drop_down_lists_raise_no_warning(tmp_path):
    CLEAN.to_excel(tmp_path / "plain.xlsx")
    validation = b'<extLst><ext uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}"/></extLst></worksheet>'
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "lists.xlsx", "w") as lists:
        for name in plain.namelist():
            lists.writestr(name, plain.read(name).replace(b"</worksheet>", validation))
    pd.testing.assert_frame_equal(joined(tmp_path / "lists.xlsx"), joined(CLEAN))


def test_codes_and_words_for_missing_values(saved, caplog):
    rows = ["-99,00;Unknown;unknown", "1,5;-;1", *(f"{row};{row};2" for row in range(5))]
    path = saved("patient;x;weight;stage\n" + "\n".join(f"{number};{row}" for number, row in enumerate(rows)))
    obs = joined(path, range(7), na_values=[-99])
    np.testing.assert_array_equal(obs["x"], [np.nan, 1.5, *range(5)])
    np.testing.assert_array_equal(obs["weight"], [np.nan, np.nan, *range(5)])
    assert obs["stage"].tolist() == ["unknown", *"122222"]
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("patient;x\np1;1,234\np2;5", {}, [1.234, 5]),
        ("patient;x\np1;1.234,5\np2;1\xa0000", {}, [1234.5, 1000]),
        ("patient;x\np1;1.234\np2;5", {"decimal": ","}, [1234, 5]),
        ("patient,x\np1,1.234\np2,5e-2", {}, [1.234, 0.05]),
        ('patient,x,y\np1,"1,234",0.5\np2,5,1', {}, [1234, 5]),
        ("patient\tx\np1\t1,234\np2\t5", {"decimal": "."}, [1234, 5]),
        ('patient,x\np1,"1,2"\np2,3', {"decimal": "."}, ["1,2", "3"]),
        ("patient,x\np1,TRUE\np2,false", {}, [True, False]),
        ("patient,x\np1,03/04/2020\np2,3.4.2020", {}, ["03/04/2020", "3.4.2020"]),
        ("patient,x\np1,1,\np2,2,", {}, [1, 2]),
        ("patient,x\n,years\np1,1\npatient,x\np2,2\nmean,1.5", {}, [1, 2]),
        ('patient,"a\nb",x\np1,"c\nd",1\np2,"e\nf",2', {}, [1, 2]),
        ("patient,x\np1,patient\np2,control\npatient,the id", {}, ["patient", "control"]),
        ("patient,x\np1,Inf\np2,2\nNote: p0, p1, p2 moved", {}, [np.inf, 2]),
        ("p1;1,5\np2;2", {"names": ["patient", "x"]}, [1.5, 2]),
    ],
)
def test_cells(saved, text, options, expected):
    assert joined(saved(text), ["p1", "p2"], **options)["x"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient\tx\np1\t1,234\np2\t5", "'1,234'.*`decimal"),
        ("patient;x;y\np1;1.234;0,5\np2;5;1", "'1.234'.*`decimal"),
        ('patient,x,y\np1,"1,2",0.5\np2,3,1', "'1,2'.*`decimal"),
        ("patient,x\np1,1,5\np2,2,5", "more cells"),
        ("patient,x,y\np1,1,5,\np2,2,3", "more cells"),
        ("patient\tx\n1\tp1\t5\n2\tp2\t6", "more cells"),
        ('patient,x\np1,"a\np2,b', "quotation mark"),
        ("patient,x,y\np1,1,2\npatient,y,x\np2,2,1", "several tables"),
        ("patient,a/b,a_b\np1,1,2\np2,1,2", "Several columns.*a_b"),
        ("patient,x\np1,1\np2,2\np2 ,3", "repeated.*'p2'"),
        ("patient,x\np1,1\np9,2", "no row.*'p2'.*'p9'.*keep_unmatched"),
        ("patient,x\n", "no row"),
        ("patient;x\np1;1,5\np2;2.5", "mixes decimal"),
        ("p1,1\np2,2", "no header.*`names"),
        ("", "no header"),
        ("patient,new,old\np1,1,1\np2,2,3", "'old'.*overwrite"),
    ],
)
def test_refusals_leave_the_cohort_unchanged(saved, text, message):
    cohort = cohort_of(["p1", "p2"])
    cohort.obs["old"] = [1, 2]
    before = fingerprint(cohort)
    with pytest.raises((ValueError, KeyError), match=message):
        ssd.pp.add_clinical(cohort, saved(text), on="patient")
    assert fingerprint(cohort) == before


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(saved, encoding):
    path = saved(CLEAN.to_csv(), encoding)
    with pytest.raises(ValueError, match="`encoding`"):
        joined(path)
    pd.testing.assert_frame_equal(joined(path, encoding=encoding), joined(CLEAN))


def test_what_is_left_aside_is_logged(saved, caplog):
    caplog.set_level(logging.INFO, "scspatialde")
    path = saved("patient,,x\n0,a,x\n" + "".join(f"{row},a,{row}\n" for row in range(1, 9)) + "01,a,0")
    assert joined(path, range(8))["x"].tolist() == list("x1234567")
    for part in "because of ['x']", "Columns [2]", "no subject: ['8', '01']", "['01'] are ignored":
        assert part in caplog.text
    np.testing.assert_array_equal(joined(path, range(8), na_values="X")["x"], [np.nan, *range(1, 8)])
    joined(saved("patient,x,y\n1,2"), [1])
    assert "['1', '2'] are short" in caplog.text


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=6, unique=True), st.data())
def test_ids_match_in_any_spelling(numbers, data):
    spellings = st.sampled_from([int, float, "{:012d}".format, " {} ".format, "{}.0".format])
    table = pd.DataFrame({"patient": [data.draw(spellings)(number) for number in numbers], "x": numbers})
    assert joined(table, [data.draw(spellings)(number) for number in sorted(numbers)])["x"].tolist() == sorted(numbers)


def test_ids_that_look_alike():
    table = pd.DataFrame({"patient": ["7", "007", "ab", "1.1"], "x": [1, 2, 3, 4]})
    assert joined(table, ["007", "7", "AB"])["x"].tolist() == [2, 1, 3]
    for subjects in ["07"], ["AB", "Ab"]:
        with pytest.raises(ValueError, match="ambiguous"):
            joined(table, subjects)
    np.testing.assert_array_equal(joined(table, ["ab", "AB", "1.10"], keep_unmatched=True)["x"], [3, np.nan, np.nan])
    with pytest.raises(ValueError, match="Check `on`"):
        joined(table, ["z"], keep_unmatched=True)


def test_columns_are_replaced_only_on_request():
    cohort = cohort_of()
    ssd.pp.add_clinical(cohort, CLEAN, on="patient")
    ssd.pp.add_clinical(cohort, CLEAN.assign(died="no", size=0), on="patient", columns=["Died"], overwrite=True)
    pd.testing.assert_frame_equal(cohort.obs, joined(CLEAN.assign(died="no")))


@pytest.mark.filterwarnings("ignore:.*zarr")
@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_every_column_survives_saving(tmp_path, form):
    table = pd.DataFrame(
        {
            "patient": ["p1", "p2", "p3"],
            "ER/PR": [1, "a", None],
            "flag": [True, None, False],
            "date": pd.to_datetime(["2020-01-02", None, "2020-01-03"]),
            "when": [dt.date(2020, 1, 2), dt.time(3), dt.timedelta(1)],
            "text": pd.array(["1", None, "2"], dtype="string"),
            "count": pd.array([1, None, 2], dtype="Int64"),
            "grade": pd.Categorical(["low", "high", "NA"], ["low", "high", "NA"], ordered=True),
            "sites": [["a", "b"], [], None],
            "_index": [None] * 3,
            5: [0.1, 0.2, 0.3],
        }
    )
    cohort = cohort_of(["p1", "p2", "p3", "p4"])
    ssd.pp.add_clinical(cohort, table, on="patient", keep_unmatched=True)
    assert cohort.obs.loc["p1", ["ER_PR", "flag", "date", "text"]].tolist() == ["1", True, "2020-01-02", "1"]
    assert cohort.obs["grade"].cat.categories.tolist() == ["low", "high"]
    assert cohort.obs.loc["p4"].isna().all()
    getattr(cohort, f"write_{form}")(tmp_path / f"cohort.{form}")
    again = getattr(ad, f"read_{form}")(tmp_path / f"cohort.{form}")
    ssd.pp.add_clinical(again, table, on="patient", keep_unmatched=True)
    assert again.obs.to_csv() == cohort.obs.to_csv()


def test_published_files(caplog):
    def read(name, subjects, on, **options):
        return joined(outside_file(f"clinical_as_saved/{name}"), subjects, on, **options)

    assert read("keren_mmc2.xlsx", [2, 41], "InternalId")["Survival_days_capped*"].tolist() == [745, 3355]
    assert read("keren_rasp-mibi_clinical_data.csv", [2, 41], "id")["Survival_time"].tolist() == [745, 3355]
    assert read("keren_patient_class.csv", [1, 41], "id", names=["id", "class"])["class"].tolist() == [0, 1]
    with pytest.raises(KeyError, match="no header"):
        read("keren_patient_class.csv", [1], "id")
    name = "sea-ad_cohort_donor_metadata_020624.xlsx"
    donors = pd.read_excel(outside_file(f"clinical_as_saved/{name}"), na_filter=False)
    obs = read(name, donors["Donor ID"].tolist(), "donor id")
    assert obs.shape == (84, 64)
    assert obs["Atherosclerosis"].tolist() == donors["Atherosclerosis"].tolist()
    assert obs["Fresh Brain Weight"].dtype == float
    assert not caplog.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("54 y|61y|47 Years|70 yrs|38|unknown", [54, 61, 47, 70, 38, np.nan]),
        ("1 month|12 months|3,5 months|7 mo|20 months|", [1, 12, 3.5, 7, 20, np.nan]),
        ("35%|40 %|0%|100%|12.5%|8%", [35, 40, 0, 100, 12.5, 8]),
        ("5 mg|10 mg|5 mg|10 mg|5 mg|10 mg", None),
        ("1A|2A|3A|4A|5A|6A", None),
    ],
)
def test_measurements_lose_their_unit(saved, cells, expected):
    text = "patient;x\n" + "".join(f"{name};{cell}\n" for name, cell in zip("abcdef", cells.split("|"), strict=True))
    np.testing.assert_array_equal(joined(saved(text), list("abcdef"))["x"].tolist(), expected or cells.split("|"))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("2 years|12 months|3 months|7 months|20 months|1 year", "mixes the units ['month', 'year']"),
        ("35%|40%|0.4|100%|12%|8%", "mixes the units ['%', 'fractions']"),
        ("54 y|61 y|47 y|70 y|38 y|>90 y", "because of ['>90 y']"),
    ],
)
def test_measurements_in_doubt_stay_text_and_say_why(saved, caplog, cells, cause):
    text = "patient;x\n" + "".join(f"{name};{cell}\n" for name, cell in zip("abcdef", cells.split("|"), strict=True))
    assert joined(saved(text), list("abcdef"))["x"].tolist() == cells.split("|")
    assert cause in caplog.text
