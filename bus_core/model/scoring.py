"""The names that the stored `served.py` of formats 1 and 2 imports. They are part of those formats."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from bus_core.model.inference.batch import Case, score_cases
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.inference.prediction import Result
from bus_core.model.inference.views import share_answers

to_table = Ensemble.table


def score_all(model: Ensemble, cases: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    return score_cases(model, [Case(*case) for case in cases])


def by_lesion(_: Ensemble, results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Result]:
    return share_answers(results, lesions)
