from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import recall_score, roc_auc_score
from statsmodels.stats.inter_rater import fleiss_kappa

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import t_test
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.clinical.comparators import MATCHED
from bus_core.evaluation.clinical.readers import AVERAGE, obuchowski_rockette
from bus_core.reporting.findings import readers as findings
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.sections import readers as section
from tests.clinical.reader_study import average_rows
from tests.evaluation.synthetic import build, head


def study(skills, calls=False, protocol="external", folds=1, kinds=None, unaided=None, scans=450, **facts):
    """A model, and a comparator for each of `skills`. The model's own skill is about 1.5."""
    comparison, rng = build({"mae": 1.5}, [head("linear")], scans, folds, protocol, **facts), np.random.default_rng(1)
    table = comparison.scans
    scores = {name: expit(skill * (table["label"] - 0.5) + rng.normal(size=scans)) for name, skill in skills.items()}
    rows = table[["scan"]].assign(**scores).melt("scan", var_name="name", value_name="score")
    rows["kind"] = [(kinds or {}).get(name, "reader") for name in rows["name"]]
    rows["unaided"] = [(unaided or {}).get(name, "") for name in rows["name"]]
    return replace(comparison, comparators=rows.round({"score": 0 if calls else 9}))


def clinical(comparison):
    return ClinicalAnalysis(Analysis(comparison), 0)


def scored(comparison):
    wide = comparison.comparators.pivot_table("score", "scan", "name")
    return comparison.predictions.query("split == 'test'").merge(comparison.scans).join(wide, on="scan")


def test_the_published_example_of_van_dyke():
    """Five readers' AUCs in two kinds of MRI. The covariances and results are those in the README of MRMCaov 0.1.8."""
    first = [0.91964573, 0.85877617, 0.90386473, 0.97310789, 0.82979066]
    gaps = np.subtract(first, [0.94782609, 0.90531401, 0.92173913, 0.99935588, 0.92995169])
    variance, cov1, cov2, cov3 = 0.0008022883, 0.0003466137, 0.0003440748, 0.0002390284
    error, freedom = obuchowski_rockette(gaps, 2 * np.where(np.eye(5), variance - cov1, cov2 - cov3))
    assert (error, freedom) == pytest.approx((0.02074862, 15.25967), rel=1e-5)
    found = [float(value) for value in t_test(gaps.mean(), error, freedom).values()]
    assert found == pytest.approx([-0.04380032, -0.0879594986, 0.0003588544, 0.05166569], abs=1e-6)


def test_with_very_many_patients_it_is_the_t_test_over_readers():
    gaps = np.array([0.02, -0.01, 0.06, 0.04])
    found = t_test(gaps.mean(), *obuchowski_rockette(gaps, np.zeros((4, 4))))
    assert found["p"] == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue)


def test_readers_who_are_alike_by_chance_do_not_make_a_difference_certain():
    assert obuchowski_rockette(np.array([0.05, 0.05]), 0.0025 * np.eye(2)) == pytest.approx((0.05 / 2**0.5, 1))


@pytest.mark.parametrize("measure", ["auc", MATCHED])
def test_the_average_reader_holds_its_level_and_its_coverage(measure):
    equal = pd.DataFrame(average_rows(measure, 250, skill_sd=0.4))
    worse = pd.DataFrame(average_rows(measure, 250, skill_sd=0.4, difference=-0.05, seed=1))
    assert 0.015 < (equal["p"] < 0.05).mean() < 0.08
    assert 0.92 < worse.eval("difference_low < -0.05 < difference_high").mean() < 0.985
    assert worse["non_inferior"].mean() < 0.05


def test_ratings_are_compared_by_auc_and_models_and_birads_are_no_readers():
    comparison = study({"a": 2, "b": 1, "c": 1.5, "vendor": 4}, protocol="cv", folds=3, kinds={"vendor": "model"})
    analysis, rows = clinical(comparison), scored(comparison)
    names, table = ["a", "b", "c"], analysis.readers.main.set_index("name")
    by_fold = [
        [roc_auc_score(own["label"], own[n]) for n in ["probability", *names]] for _, own in rows.groupby("fold")
    ]
    model, *readers = np.mean(by_fold, axis=0)
    assert list(table.index) == [AVERAGE, *names]
    assert table["difference"].tolist() == pytest.approx([model - np.mean(readers), *(model - np.array(readers))])
    each = analysis.comparators.set_index("name")
    assert each["kind"].tolist() == ["birads", "reader", "reader", "reader", "model"]
    np.testing.assert_allclose(
        table.loc[names, ["difference_low", "p"]], each.loc[names, ["difference_low", "p"]], 1e-3
    )


def test_calls_are_compared_at_each_readers_specificity_and_at_the_models_threshold():
    comparison = study({"a": 2, "b": 2.2}, calls=True, threshold=0.3)
    readers, rows = clinical(comparison).readers, scored(comparison)
    average = readers.by_measure.query("name == @AVERAGE").set_index("measure")
    assert list(average.index) == [MATCHED, "sensitivity", "specificity"]
    assert set(readers.main["measure"]) == {MATCHED}
    for measure, label in {"sensitivity": 1, "specificity": 0}.items():
        model, *own = (recall_score(rows["label"], rows[n] >= 0.3, pos_label=label) for n in ("probability", "a", "b"))
        assert average.loc[measure, ["model", "reader"]].tolist() == pytest.approx([model, np.mean(own)])


def test_a_model_below_six_readers_is_worse_although_no_single_test_says_so():
    comparison = study(dict.fromkeys("abcdef", 2.3), calls=True, scans=240)
    context = ReportContext(Analysis(comparison))
    assert not context.clinical.comparators.query("kind == 'reader'")["significant"].all()
    verdict, figure = findings.answer(context)
    assert verdict == "Worse than the average reader."
    assert "the average of 6 readers" in figure
    assert "Obuchowski" in findings.methods(context)


@pytest.mark.parametrize(
    ("skill", "margin", "verdict"),
    [
        (1.5, None, "Undecided against the average reader."),
        (1.5, 0.001, "Undecided against the average reader."),
        (1.5, 0.15, "Not inferior to the average reader, at the margin of 0.15."),
        (0.3, 0.05, "Better than the average reader."),
        (3.5, 0.3, "Worse than the average reader, but within the margin of 0.3."),
    ],
)
def test_the_verdict_follows_the_interval_and_the_margin(skill, margin, verdict):
    context = ReportContext(Analysis(study(dict.fromkeys("abcd", skill), margin=margin)))
    assert findings.answer(context)[0] == verdict
    if margin:
        table = context.clinical.readers.by_measure
        assert table["non_inferior"].tolist() == (table["difference_low"] > -margin).tolist()


def test_no_miss_by_anyone_does_not_show_non_inferiority():
    readers = clinical(study({"a": 30, "b": 30}, calls=True, threshold=1e-6, margin=0.01)).readers
    row = readers.by_measure.query("measure == 'sensitivity'").iloc[0]
    assert (row["difference"], row["non_inferior"], np.isnan(row["difference_low"])) == (0, False, True)


def test_aided_readers_are_paired_with_themselves_and_left_out_of_the_average():
    pairs = {"a+": "a", "b+": "b", "c+": "c"}
    skills = dict.fromkeys("abc", 1) | dict.fromkeys(pairs, 3)
    comparison = study(skills, calls=True, kinds=dict.fromkeys(pairs, "aided"), unaided=pairs)
    readers, rows = clinical(comparison).readers, scored(comparison)
    gains = [recall_score(rows["label"], rows[one]) - recall_score(rows["label"], rows[pairs[one]]) for one in pairs]
    table = readers.aided.query("measure == 'sensitivity'")
    assert table["name"].tolist() == readers.main["name"].tolist() == [AVERAGE, "a", "b", "c"]
    assert table["difference"].tolist() == pytest.approx([np.mean(gains), *gains])
    assert table["p"].iloc[0] < 0.05
    for row, names in zip(readers.agreement.to_dict("records"), [list("abc"), list(pairs)], strict=True):
        yes = rows[names].sum(axis=1)
        assert row["kappa_low"] < row["kappa"] == pytest.approx(fleiss_kappa(np.c_[yes, 3 - yes]))


def test_by_patient_a_reader_has_the_highest_call_and_a_model_the_mean_logit():
    comparison = study({"a": 1, "b": 1, "vendor": 1}, kinds={"vendor": "model"}, threshold=0.3)
    analysis, rows = clinical(comparison), scored(comparison)
    assert list(analysis.larger) == ["patient"]
    patients = rows.groupby("patient")[["label", "a"]].max()
    patients = patients.join(expit(logit(rows[["probability", "vendor"]]).groupby(rows["patient"]).mean()))
    table = analysis.larger["patient"].comparators.set_index("name")
    for name, column, scores in [("a", "auc", "a"), ("vendor", "auc", "vendor"), ("a", "model_auc", "probability")]:
        assert table.loc[name, column] == pytest.approx(roc_auc_score(patients["label"], patients[scores]))
    use = analysis.larger["patient"].utility.iloc[0]
    assert use["scans"] == len(patients)
    assert use["sensitivity"] == pytest.approx(recall_score(patients["label"], patients["probability"] >= 0.3))
    assert use["sensitivity"] == pytest.approx(analysis.units.set_index("unit").loc["patient", "sensitivity"])


def halves(comparison):
    rows = comparison.comparators
    return replace(comparison, comparators=rows[(rows["scan"] < "s0000e0") == (rows["name"] == "a")])


@pytest.mark.parametrize(
    ("comparison", "tables"),
    [
        (study({}), []),
        (study({"a": 1}), ["readers", "reader_measures"]),
        (study({"a": 1, "b": 1}, scans=24, prevalence=0.1), ["agreement"]),
        (halves(study({"a": 1, "b": 1}, protocol="cv", folds=3, margin=0.1)), ["readers", "reader_measures"]),
        (
            study({"a": 1, "a+": 2, "b": 1}, kinds={"a+": "aided"}, unaided={"a+": "a"}),
            ["readers", "reader_measures", "aided", "agreement"],
        ),
    ],
    ids=["no reader", "one reader", "few cancers", "no shared scan", "one aided reader"],
)
def test_the_section_has_what_the_readers_data_allow(comparison, tables):
    context = ReportContext(Analysis(comparison))
    blocks = list(section.blocks(context))
    assert [block.name for block in blocks] == tables
    assert not {"nan", "n/a"} & {cell.text for block in blocks for row in block.rows for cell in row}
    assert (bool(findings.answer(context)), bool(findings.methods(context))) == ("readers" in tables, bool(tables))
    if "readers" in tables:
        assert {"name", "difference", "difference_low", "difference_high", "p"} <= set(blocks[0].frame)
