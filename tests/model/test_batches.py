"""Many scans are scored in batches and on threads, and each gets the answer that it gets alone."""

import time

import numpy as np
import pytest
import torch

from bus_core import BusError, load_model
from bus_core.model.inference.batch import Case, score_cases


@pytest.fixture(params=[1, 2])
def cores(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def files(models):
    return sorted((models.sheet.parent / "images").iterdir())


def test_a_scans_answer_does_not_depend_on_its_batch_and_a_bad_file_spoils_only_its_own(models, files, cores):
    model, cases = load_model(models.finder), [Case(file) for file in files[:30]]
    cases[2], cases[3] = Case(files[2], box=(10, 20, 70, 60)), Case(files[3], box=(30, 30, 90, 80))
    cases[5], cases[9], cases[10] = Case(b"text"), BusError("Given."), Case(np.zeros((50, 900), np.uint8))
    results = list(score_cases(model, cases, explain=True))
    assert [number for number, result in enumerate(results) if isinstance(result, BusError)] == [5, 9]
    for case, result in zip(cases, results, strict=True):
        if not isinstance(result, BusError):
            alone = model.predict(case.scan, box=case.box, explain=True)
            assert (result.file, result.decision, result.remarks) == (alone.file, alone.decision, alone.remarks)
            assert result.by_fold == pytest.approx(alone.by_fold, abs=1e-4)
            assert (result.lesion != alone.lesion).sum() <= 2
            if alone.has_verdict:
                np.testing.assert_allclose(result.class_map, alone.class_map, atol=1e-4)
    assert torch.get_num_threads() == cores


def test_a_large_folder_is_not_read_far_ahead_of_its_results(models, files, cores, monkeypatch):
    model, read = load_model(models.plain), []
    monkeypatch.setattr(model, "_read", lambda case, real=model._read: read.append(case) or real(case))
    results = score_cases(model, list(map(Case, files * 100)))
    next(results)
    time.sleep(0.5)  # The threads may read on meanwhile.
    assert 0 < len(read) <= 20
