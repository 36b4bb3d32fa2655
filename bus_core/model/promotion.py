"""Registers a study's winner, and decides whether it becomes the champion."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bus_core.errors import BusError
from bus_core.model.assembly import assemble
from bus_core.model.candidate import choose
from bus_core.model.card import model_card
from bus_core.model.request import Promotion
from bus_core.tracking.reading import read_comparison
from bus_core.tracking.registry import CHALLENGER, CHAMPION, GateMetrics, Registry
from bus_core.tracking.tracker import connect


@dataclass(frozen=True)
class Promoted:
    uri: str
    version: str
    objection: str
    """Why it is only the challenger, if it is."""
    summary: str


def promote(name: str | Promotion = "", **options: Any) -> Promoted:
    """Register a study's best model under `name`, and make it the champion if it passes the gates.

    The options are those of `bus promote`: `experiment`, `run`, `encoder`, `head`, `sensitivity`, `minimum_auc`,
    `allow_demo` and `force`. The result has the model's `uri`, for `load_model`.
    """
    request = name if isinstance(name, Promotion) else Promotion.checked({"name": name, **options}, "promote")
    tracker = connect(request.experiment, beside_run=request.run)
    recorded = read_comparison(tracker, request.run)
    comparison = recorded.comparison
    if recorded.shuffled:
        raise BusError("That study's labels were shuffled, so its models are worthless. Name another with --run.")
    candidate = choose(comparison, request.encoder, request.head)

    registry = Registry(tracker, request.name)
    with tracker.explaining(), tempfile.TemporaryDirectory(prefix="bus-") as scratch:
        folder = Path(scratch) / "model"
        folder.mkdir()
        manifest = assemble(tracker, recorded, candidate, folder, request.sensitivity)
        card = model_card(manifest, comparison, candidate, request.sensitivity)
        standing = GateMetrics(
            comparison=recorded.anchor.data.tags["bus.comparison"],
            validation_auc=candidate.validation_auc,
            simulated=comparison.facts.cohort.simulated,
            needs_mask=manifest.encoder.needs_mask,
        )
        version = registry.add(folder, manifest, card, standing)
        objection = "" if request.force else _objection(request, standing, registry)
        registry.place(version, objection)

    uri = f"models:/{request.name}@{CHALLENGER if objection else CHAMPION}"
    verdict = f"It is not the champion: {objection}" if objection else "It is the champion."
    masks = " It needs a mask with every scan." if standing.needs_mask else ""
    summary = (
        f"Registered {candidate.encoder} with {candidate.head} as version {version} of {request.name} "
        f"(validation AUC {candidate.validation_auc:.3f}, threshold {manifest.threshold:.3f}).{masks}\n{verdict}\n{uri}"
    )
    return Promoted(uri, version, objection, summary)


def _objection(request: Promotion, standing: GateMetrics, registry: Registry) -> str:
    if standing.simulated and not request.allow_demo:
        return "it was trained on simulated scans. Pass --allow-demo if you mean it."
    if standing.validation_auc < request.minimum_auc:
        return f"its validation AUC is below the minimum of {request.minimum_auc} (--minimum-auc)."
    if not (version := registry.champion()):
        return ""
    champion = registry.standing(version)
    if champion and champion.simulated and not standing.simulated:
        return ""
    if not champion or champion.comparison != standing.comparison:
        return (
            f"the champion, version {version}, was validated on other scans or folds. "
            "Compare the two with `bus evaluate`, then pass --force or move the alias."
        )
    if standing.needs_mask and not champion.needs_mask:
        return f"it needs masks, and the champion, version {version}, does not. Pass --force if its users have them."
    if standing.validation_auc < champion.validation_auc:
        return f"the champion, version {version}, has a higher validation AUC ({champion.validation_auc:.3f})."
    return ""
