"""The contract that every head keeps, as checks that outside code can run on itself."""

from functools import partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from bus_core.config import StudyConfig
from bus_core.errors import BusError
from bus_core.evaluation.metrics import auc
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import resolve_heads
from bus_core.heads.trainer import Trainer
from bus_core.targets import UNLABELLED, Target
from bus_core.utils.estimators import estimator_settings
from bus_core.utils.plugins import name_of

_agree = partial(np.allclose, rtol=0, atol=1e-4)
"""Whether probabilities differ only by rounding."""
MIN_AUC = 0.75


def check_head(head: Any, class_count: int = 2, **settings: Any) -> None:
    """Train a head on made-up embeddings, and raise a `BusError` that names the first rule that it breaks.

    `head` is a class, its name, or a scikit-learn classifier. It must learn an easy task, repeat its scores with the
    same seed, give a `single` score that does not depend on the other scans, and give it again from its stored state.
    The task has `class_count` classes, and the other keywords are the head's settings.

    >>> check_head("knn", class_count=3, k=3)
    """
    if not isinstance(head, str | type):
        head, settings = type(head), estimator_settings(head) | settings
    asked = {"kind": head if isinstance(head, str) else name_of(head), "settings": settings}
    (spec,) = resolve_heads(StudyConfig.model_validate({"heads": [asked]}), "")
    rows, generator = torch.arange(80 * class_count), torch.Generator().manual_seed(0)
    labels, x = rows % class_count, torch.randn(len(rows), 16, generator=generator)
    x += torch.stack([torch.linspace(-2, 2, 16).roll(5 * label) * min(label, 1) for label in range(class_count)])[
        labels
    ]
    train, validation, test = rows.split([50 * class_count, 15 * class_count, 15 * class_count])
    target = Target(tuple(f"class {label}" for label in range(class_count)))
    # Each made-up lesion has two views.
    lesions = rows // (2 * class_count) * class_count + labels
    codes = {"scan": rows, "lesion": lesions, "patient": lesions, "source": 0 * rows}
    codes |= dict.fromkeys(spec.graph.columns if spec.graph else [], lesions)
    known = labels.where(rows < test[0], UNLABELLED)
    fold = Embedded(x, [16], train, validation, known, target=target, codes=codes)

    for context in dict.fromkeys(["single", *spec.contexts]):
        classifier, again = (Trainer(fold, seed=0).train(spec, context)[0] for _ in range(2))
        scores = classifier.score(fold, test, context).probabilities
        if not _agree(scores, again.score(fold, test, context).probabilities):
            raise BusError(
                f"{spec.name} gives other scores when it is trained again with the same seed. Draw random numbers "
                "from the global generators of PyTorch or NumPy, which are seeded."
            )
        if context == "single":
            check_scores_alone(spec.name, classifier, fold, test)
            _check_restored(spec.name, classifier, fold, test)
        if (reached := auc(labels[test], scores)) < MIN_AUC:
            raise BusError(
                f"{spec.name} reached an AUC of {reached:.2f} on an easy task, in the context {context}. "
                "Check that the logits are in the order of the labels, and that the head trains for long enough."
            )


def check_scores_alone(name: str, classifier: Classifier, fold: Embedded, rows: Tensor) -> None:
    """Raise a `BusError` if the first few of the fold's `rows` score otherwise alone than among all of them."""
    alone = np.concatenate([classifier.score(fold, row, "single").probabilities for row in rows[:3].split(1)])
    if not _agree(alone, classifier.score(fold, rows, "single").probabilities[:3]):
        raise BusError(
            f"{name} gives a scan another score alone than among other scans. In eval mode, `forward` must not "
            "normalise or pool over nodes, make edges undirected, build a graph of its own or use random numbers. "
            "A graph's `link` must treat each of its `scans` by itself."
        )


def _check_restored(name: str, classifier: Classifier, fold: Embedded, rows: Tensor) -> None:
    state = load(save({key: value.clone().contiguous() for key, value in classifier.state_dict().items()}))
    cure = "Keep all that it learns in parameters or buffers, and create those in `__init__`."
    try:
        settings = classifier.settings.model_dump(mode="json")
        restored = Classifier.restore(classifier.kind, settings, classifier.widths, state, classifier.target)
        scores = restored.score(fold, rows, "single").probabilities
    except BusError as error:
        raise BusError(f"{name} cannot be restored from its state_dict(). {cure}") from error
    if not _agree(scores, classifier.score(fold, rows, "single").probabilities):
        raise BusError(f"{name} gives other scores when it is restored from its state_dict(). {cure}")
