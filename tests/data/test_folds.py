from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus_core.data.cohort import Cohort
from bus_core.data.listed import ListedFile
from bus_core.data.metadata import CohortMetadata
from bus_core.data.quality.facts import ScanFacts
from bus_core.data.scan import Identity, Scan
from bus_core.data.splits.folds import split_cohort
from bus_core.data.splits.splitter import GroupSplitter
from bus_core.errors import BusError
from bus_core.targets import UNLABELLED


def cohort_of(rows):
    """From (label, source, group) for each scan."""
    scans = [
        Scan(ListedFile(Path(), source=source), ScanFacts(f"{n:04}"), label, Identity(f"g{group}"))
        for n, (label, source, group) in enumerate(rows)
    ]
    return Cohort(scans, CohortMetadata(fingerprint="", sources=[], found=len(scans), left_out={}, duplicate_groups=0))


LARGE = cohort_of(
    [(int(n % 10 < share), source, f"{source}{n // 2}") for source, share in (("a", 2), ("b", 6)) for n in range(300)]
)


def parts(fold):
    return fold.train, fold.validation, fold.test


@pytest.mark.parametrize(("protocol", "shares"), [("cv", (5 / 9, 1 / 9, 1 / 3)), ("holdout", (0.8, 0.1, 0.1))])
def test_every_stratum_is_split_in_the_protocols_shares(protocol, shares):
    folds = split_cohort(LARGE, protocol, 3, seed=0).folds
    assert [fold.number for fold in folds] == [1, 2, 3]
    for _, stratum in LARGE.table().groupby(["source", "label"]):
        for fold in folds:
            sizes = [np.isin(stratum.index, part).sum() for part in parts(fold)]
            assert sizes == pytest.approx(np.array(shares) * len(stratum), abs=2)


def test_the_seed_alone_decides():
    first, again, other = (split_cohort(LARGE, "cv", 3, seed).folds[0].test.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_a_group_that_spans_sources_is_not_trained_on_where_it_is_tested():
    cohort = cohort_of([(n % 2, "ab"[n // 8], n) for n in range(16)] + [(0, "b", 0)])
    splits = split_cohort(cohort, "leave-source-out", 3, seed=0)
    assert str(splits.notes[0]).endswith("1 scan when a is tested and 1 scan when b is tested.")
    a, b = splits.folds
    assert (a.name, a.test.tolist(), sorted([*a.train, *a.validation])) == ("a", [*range(8)], [*range(8, 16)])
    assert (b.name, b.test.tolist(), sorted([*b.train, *b.validation])) == (
        "b",
        [*range(8, 17)],
        [*range(1, 8)],
    )


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from("abc"), st.integers(0, 30)), min_size=8, max_size=60),
    st.sampled_from(["cv", "holdout", "leave-source-out"]),
    st.integers(2, 5),
)
def test_any_cohort_gives_sound_folds_or_a_clear_error(rows, protocol, count):
    cohort = cohort_of(rows)
    try:
        folds = split_cohort(cohort, protocol, count, seed=0).folds
    except BusError:
        return
    table = cohort.table()
    for fold in folds:
        groups = [set(table["group"][part]) for part in parts(fold)]
        assert all(groups)
        assert sum(map(len, groups)) == len(set.union(*groups))
        assert set(table["label"][fold.train]) == set(table["label"][fold.validation]) == {0, 1}
    tested = np.concatenate([fold.test for fold in folds]).tolist()
    assert len(set(tested)) == len(tested)
    assert protocol == "holdout" or len(tested) == len(rows)


def test_three_patients_of_each_class_are_enough_for_three_folds():
    folds = split_cohort(cohort_of([(n % 2, "a", n) for n in range(6)]), "cv", 3, seed=0).folds
    assert [[len(part) for part in parts(fold)] for fold in folds] == [[2, 2, 2]] * 3


@pytest.mark.parametrize(
    ("rows", "protocol", "count", "message"),
    [
        ([(0, "a", n) for n in range(9)], "cv", 3, "one class only: no scan is malignant"),
        ([(n % 2, "a", n % 2) for n in range(9)], "cv", 3, "Too few groups for 3 folds"),
        ([(int(n < 2), "a", n) for n in range(30)], "cv", 3, "cannot both have a malignant scan"),
        ([(n % 2, "a", n) for n in range(30)], "leave-source-out", 3, "all scans come from 'a'"),
        ([(n % 2, "a", n) for n in range(30)], "cv", 1, "2 folds or more"),
        ([(n % 2, "a", n) for n in range(30)], "holdout", 11, "1 to 10"),
    ],
)
def test_what_cannot_be_split_says_why(rows, protocol, count, message):
    with pytest.raises(BusError, match=message):
        split_cohort(cohort_of(rows), protocol, count, seed=0)


def test_any_number_of_classes_is_stratified_within_each_source():
    labels = np.tile(np.repeat([UNLABELLED, 0, 1, 2], [12, 30, 18, 6]), 2)
    sources, groups = np.repeat(["a", "b"], 66), np.arange(132) // 2
    for train, test in GroupSplitter(labels, groups, sources).folds(3):
        assert not set(groups[train]) & set(groups[test])
        for source in "ab":
            assert np.bincount(1 + labels[test][sources[test] == source]).tolist() == [4, 10, 6, 2]


def test_a_small_validation_set_gets_every_class():
    labels = np.repeat([0, 1, 2], [8, 2, 2])
    aside = GroupSplitter(labels, range(12)).set_aside(1 / 6, salt=1)
    assert set(labels[aside]) == set(labels[~aside]) == {0, 1, 2}
