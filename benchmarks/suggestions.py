"""Do twenty suggested scans train a better probe than twenty random ones?

    python -m benchmarks.suggestions DATA...

Each dataset is split by patient into five folds, four times. A fold's other scans are the pool, with hidden labels.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from bus_core.data.cohort import load_cohort
from bus_core.data.splits.folds import split_cohort
from bus_core.encoders.unlabelled import embed_files, spread_over

COUNT, SEEDS, DRAWS = 20, 4, 10


def trials(data: str) -> Iterator[dict[str, float]]:
    """For each fold, the test AUC with the suggested scans, and its mean over several random choices."""
    cohort = load_cohort(data)
    embeddings = embed_files(cohort, [[scan] for scan in cohort.scans], "dinov2")
    labels, groups = (cohort.table()[column].to_numpy() for column in ("label", "group"))

    def auc(chosen: np.ndarray, pool: np.ndarray, test: np.ndarray) -> float:
        if len(set(labels[chosen])) < 2:
            return 0.5  # Scans of one class train no probe.
        scaled = StandardScaler().fit(embeddings[pool]).transform
        probe = LogisticRegression(C=0.01).fit(scaled(embeddings[chosen]), labels[chosen])
        return roc_auc_score(labels[test], probe.decision_function(scaled(embeddings[test])))

    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        for fold in split_cohort(cohort, "cv", 5, seed).folds:
            pool = np.r_[fold.train, fold.validation]
            suggested = pool[spread_over(embeddings[pool], groups[pool], COUNT, np.zeros(len(pool), bool), seed)]
            # The random scans are of twenty patients too.
            shuffled = (random.permutation(pool) for _ in range(DRAWS))
            drawn = (rows[~pd.Index(groups[rows]).duplicated()][:COUNT] for rows in shuffled)
            by_chance = float(np.mean([auc(rows, pool, fold.test) for rows in drawn]))
            yield {"suggested": auc(suggested, pool, fold.test), "random": by_chance}


if __name__ == "__main__":
    table = pd.DataFrame({data: pd.DataFrame(trials(data)).mean() for data in sys.argv[1:]})
    print(table.assign(mean=table.mean(axis=1)).T.eval("gain = suggested - random").round(3))
