"""How the test scans were kept apart from training: by one of a study's protocols, or by an external validation."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from bus_core.evaluation.decision import threshold_for
from bus_core.results.comparison import StudyMetadata


@dataclass(frozen=True)
class Design:
    """Knows a comparison's validation, its threshold rule, and their descriptions. `Design.of` makes one."""

    facts: StudyMetadata
    name: str
    """Completes "We used ..."."""
    explanation: str
    leaves_sources_out: bool = False
    """Each fold tests one source, and trains on the others."""
    locked: bool = False
    """There is one test set, which came with the data."""
    trains: bool = True
    """There are training and validation scans. Otherwise a finished model is tested at the threshold it came with."""

    @staticmethod
    def of(facts: StudyMetadata) -> "Design":
        folds = len(facts.fold_names)
        match facts.protocol:
            case "external":
                explanation = "Nothing was trained or chosen on these scans."
                return Design(facts, "external validation of a frozen model", explanation, trains=False)
            case _ if facts.test_from:
                explanation = f"The scans from {facts.test_from} on were tested, and earlier ones were trained on."
                return Design(facts, "a split by date", explanation)
            case "given" if folds == 1:
                explanation = "The test scans were given with the data, and no training or choice used them."
                return Design(facts, "a locked test set", explanation, locked=True)
            case "given":
                return Design(facts, f"cross-validation on {folds} given folds", "The folds were given with the data.")
            case "holdout":
                name = "one hold-out split" if folds == 1 else f"{folds} disjoint hold-out splits"
                return Design(facts, name, "No scan was tested twice, and not every scan was tested.")
            case "leave-source-out":
                explanation = "Each source was tested by models that were trained and validated on the others."
                name = f"leave-source-out validation over {folds} sources"
                return Design(facts, name, explanation, leaves_sources_out=True)
        explanation = "Each scan was tested once, and each fold took its validation scans from the rest."
        return Design(facts, f"{folds}-fold cross-validation", explanation)

    @property
    def new_sources(self) -> bool:
        """Whether the design is meant to test sources that were not trained on."""
        return self.leaves_sources_out or not self.trains

    def threshold(self, labels: ArrayLike, probabilities: ArrayLike, groups: ArrayLike) -> float:
        """A fold's threshold, from its validation scans. NaN if none of them is positive."""
        return (
            threshold_for(labels, probabilities, groups, self.facts.sensitivity)
            if self.trains
            else self.facts.threshold
        )

    @property
    def threshold_name(self) -> str:
        if not self.trains:
            return f"the frozen threshold of {self.facts.threshold:.3g}"
        return f"the threshold for {100 * self.facts.sensitivity:g}% validation sensitivity"

    @property
    def threshold_rule(self) -> str:
        if not self.trains:
            return "The threshold was the model's own, which was fixed before the model saw these scans."
        return (
            f"The threshold aimed at a sensitivity of {100 * self.facts.sensitivity:g}% on new cases. Of the n "
            "positive validation patients or groups, it was the k-th lowest score, for the largest k with "
            f"k / (n + 1) at most {1 - self.facts.sensitivity:.3g}, or else the lowest."
        )
