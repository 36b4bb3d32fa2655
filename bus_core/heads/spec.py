"""From the heads that a study asks for to complete, checked settings."""

import math
from typing import Any

from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest, library_versions
from bus_core.config import Context, HeadConfig, Range, Search, StudyConfig
from bus_core.errors import BusError
from bus_core.graphs.limit import check_edge_count
from bus_core.heads.catalogue import HEADS, Settings
from bus_core.utils.strict import Strict

LEAK_STUDY = "clinical-features"
"""The one study that may read test labels, to show what its paper's edge filter gains by that."""


class HeadSpec(Strict):
    name: str
    kind: str
    settings: Settings
    contexts: tuple[Context, ...]
    search: Search | None = None
    experiment: str = ""

    @property
    def leaks(self) -> bool:
        return self.settings.edge_filter == "leak"

    @property
    def description(self) -> str:
        return HEADS[self.kind].description

    @property
    def key(self) -> str:
        """Changes with the settings, and with all code and libraries between embeddings and results."""
        return digest(self.model_dump(mode="json"), self.code_key)

    @property
    def code_key(self) -> str:
        ours = "utils/training.py", "graphs/*.py", "heads/*.py", "study/heads.py", "study/tuning.py"
        return digest(code_digest(*ours, "evaluation/metrics.py"), library_versions())

    def check_size(self, scans: int, training_scans: int) -> None:
        """Refuse, before any training, a graph that would be too large."""
        if self.settings.graph == "spearman" and self.settings.threshold is None:
            check_edge_count(math.comb(scans if "joint" in self.contexts else training_scans, 2))

    def shown_settings(self) -> dict[str, Any]:
        """The settings that bear on this kind of head and its graph."""
        unused = {"cosine": "threshold", "spearman": "k", None: ""}[self.settings.graph]
        return {name: getattr(self.settings, name) for name in HEADS[self.kind].settings if name != unused}

    def varied(self, changes: dict[str, Any]) -> "HeadSpec":
        settings = Settings.checked(self.settings.model_dump() | changes, f"Head {self.name}")
        return self.model_copy(update={"settings": settings})


def head_configs(config: StudyConfig) -> list[HeadConfig]:
    heads = [HeadConfig(kind=head.strip().lower()) if isinstance(head, str) else head for head in config.heads]
    for head in heads:
        if head.kind not in HEADS:
            raise BusError(f"There is no head {head.kind!r}. Choose from: {', '.join(HEADS)}.")
        for encoder in head.encoders:
            if encoder not in config.encoders:
                raise BusError(f"The head {head.name or head.kind} is for {encoder!r}. Add that to the encoders.")
    return heads


def resolve_heads(config: StudyConfig, encoder: str) -> list[HeadSpec]:
    """The heads that are trained on `encoder`."""
    specs: dict[str, HeadSpec] = {}
    for head in head_configs(config):
        if not head.encoders or encoder in head.encoders:
            spec = _resolve(head, config)
            if specs.setdefault(spec.name, spec) != spec or spec.name == "encoder":
                raise BusError(f"The name {spec.name!r} is taken. Give each head a `name` of its own.")
    if not specs:
        raise BusError(f"No head is for the encoder {encoder!r}. Add one, or drop the encoder.")
    return list(specs.values())


def with_search(config: StudyConfig, trials: int) -> StudyConfig:
    """The study with a tuned twin beside each graph head."""
    heads = head_configs(config)
    search = Search.checked({"trials": trials}, "The search")
    twins = [
        head.model_copy(update={"name": f"{head.name or head.kind}-tuned", "search": search})
        for head in heads
        if HEADS[head.kind].space and not (head.search or head.experiment)
    ]
    if not twins:
        tunable = ", ".join(name for name, kind in HEADS.items() if kind.space)
        raise BusError(f"None of the heads can be tuned. Add one of: {tunable}.")
    return config.model_copy(update={"heads": [*heads, *twins]})


def _resolve(head: HeadConfig, config: StudyConfig) -> HeadSpec:
    kind, name = HEADS[head.kind], head.name or head.kind
    search = head.search and head.search.model_copy(update={"space": head.search.space or kind.space or {}})
    for setting in (*head.settings, *(search.space if search else ())):
        if setting not in kind.settings:
            raise BusError(
                f"A {head.kind} head has no setting {setting!r}. It has: {', '.join(kind.settings) or 'none'}."
            )

    contexts = tuple(dict.fromkeys(head.contexts)) or kind.contexts
    shared = {"k": config.k} if config.k and "k" in kind.settings else {}
    spec = HeadSpec(
        name=name, kind=head.kind, settings=kind.defaults, contexts=contexts, search=search, experiment=head.experiment
    ).varied(shared | head.settings)

    if kind.defaults.graph and not spec.settings.graph:
        raise BusError(f"Head {name} needs a graph. Set `graph` to cosine or spearman.")
    if "graph" not in kind.settings and contexts != kind.contexts:
        raise BusError(f"Head {name} scores each scan alone. Remove its `contexts`.")
    if spec.leaks and not (config.name == LEAK_STUDY and head.experiment):
        raise BusError(
            f"`edge_filter: leak` reads test labels, and exists only in the study {LEAK_STUDY}. Use `train`."
        )
    if search:
        _check_space(spec, search)
    return spec


def _check_space(spec: HeadSpec, search: Search) -> None:
    if not search.space:
        raise BusError(f"Head {spec.name} has nothing to search. Give its search a `space`.")
    for setting, values in search.space.items():
        if isinstance(values, Range):
            usable = (
                search.sampler in ("tpe", "gp") and values.low <= values.high and (values.low > 0 or not values.log)
            )
            values = [values.low, values.high] if usable else []
        if not values:
            raise BusError(
                f"Head {spec.name} cannot search `{setting}`. Give a list of values or, for tpe and gp, "
                "a rising range, which starts above 0 if it is logarithmic."
            )
        if any([spec.varied({setting: value}).leaks for value in values]):  # noqa: C419 - check every value
            raise BusError(f"Head {spec.name}: a search may not read test labels. Remove `leak`.")
