"""From the heads that a study asks for to complete, checked settings."""

from functools import cache
from typing import Any

from pydantic import Field

from bus_core.cache.files import digest
from bus_core.cache.keys import imported_code_digest, library_versions
from bus_core.config import Context, HeadConfig, Range, Repeat, Search, StudyConfig
from bus_core.errors import BusError
from bus_core.heads import catalogue
from bus_core.heads.catalogue import HEADS, PropagationSettings, graph_class, head_kind, shown_name, stored_settings
from bus_core.heads.settings import GRAPH_SETTINGS, EstimatorSettings, GraphSettings, NeighbourSettings, Settings
from bus_core.utils.estimators import build_estimator, classes_in, to_plain
from bus_core.utils.plugins import class_key, has_key, is_importable, is_plugin, load_class, short_name
from bus_core.utils.strict import Strict


class HeadSpec(Strict):
    """A head of a study. It holds only plain data, so a worker can receive it before it imports a plug-in."""

    name: str
    kind: str
    values: dict[str, Any]
    """The settings, as plain data."""
    contexts: tuple[Context, ...] = ("single",)
    search: Search | None = None
    experiment: str = ""
    plugin_key: dict[str, str] = Field({})
    """The key of each class of a plug-in, as its code was when the study was planned."""
    repeat: Repeat | None = None
    """For a copy of a head that stands for a further seed or a point of a sweep."""

    @property
    def settings(self) -> Settings:
        return head_kind(self.kind).settings.checked(self.values, f"Head {self.name}")

    @property
    def graph(self) -> GraphSettings | None:
        return self.settings.graph_settings()

    @property
    def chooses_graph(self) -> bool:
        """Whether the head has `GraphSettings`. Only such a head is given codes, and the scans without a label."""
        return issubclass(head_kind(self.kind).settings, GraphSettings)

    @property
    def leaks(self) -> bool:
        return self.graph is not None and self.graph.edge_filter == "leak"

    @property
    def description(self) -> str:
        return head_kind(self.kind).description

    @property
    def key(self) -> str:
        """Changes with the settings, and with the code and the libraries that train and score this head."""
        return digest(self.model_dump(mode="json"), repr(self.graph), self.code_key)

    @property
    def code_key(self) -> str:
        return digest(_our_code_key(self.kind), library_versions(), self.plugin_key)

    def check_code(self) -> None:
        """Refuse to train in a process whose plug-in is not the one that the results will be stored under."""
        if not all(has_key(load_class(name), key) for name, key in self.plugin_key.items()):
            raise BusError(
                f"The head {self.name} has other code here than when the study was planned. Repeat the command; on a "
                "cluster, first update the module on every worker and restart the workers."
            )

    def shown_settings(self) -> dict[str, Any]:
        """The settings, without those that a built-in graph does not use."""
        graph, unused = self.values["graph"] if self.chooses_graph else "", set[str]()
        if graph in GRAPH_SETTINGS:
            unused = {"k", "threshold", "columns"}.difference(GRAPH_SETTINGS[graph])
        return {name: value for name, value in self.values.items() if name not in unused}

    def value(self, setting: str) -> Any:
        """A setting's value. A scikit-learn classifier knows its own defaults."""
        if setting in self.values:
            return self.values[setting]
        estimator = build_estimator(self.kind, self.values)
        return to_plain(estimator.get_params()[setting] if "__" in setting else getattr(estimator, setting))

    def varied(self, changes: dict[str, Any]) -> "HeadSpec":
        """The head with some settings changed and checked."""
        settings, values = head_kind(self.kind).settings, self.values | changes
        if settings is EstimatorSettings:
            estimator = build_estimator(self.kind, values := to_plain(values))
            if not any(hasattr(estimator, method) for method in ("predict_proba", "decision_function")):
                raise BusError(f"{self.name} gives no scores. Choose one with `predict_proba` or `decision_function`.")
        elif unknown := [name for name in changes if name not in settings.model_fields]:
            known = ", ".join(settings.model_fields) or "none"
            raise BusError(f"The head {self.name} has no setting {unknown[0]!r}. It has: {known}.")
        values = settings.checked(values, f"Head {self.name}").model_dump(mode="json")
        return self.model_copy(update={"values": values})


def head_configs(config: StudyConfig) -> list[HeadConfig]:
    """The study's heads, each with a name."""
    heads = [HeadConfig(kind=head) if isinstance(head, str) else head for head in config.heads]
    for number, head in enumerate(heads):
        kind = head.kind.strip() if is_plugin(head.kind.strip()) else head.kind.strip().lower()
        head_kind(kind)
        heads[number] = head.model_copy(update={"kind": kind})
        for encoder in head.encoders:
            if encoder not in config.encoders:
                raise BusError(f"The head {head.name or kind} is for {encoder!r}. Add that to the encoders.")
    return [head.model_copy(update={"name": head.name or _default_name(head, heads)}) for head in heads]


def resolve_heads(config: StudyConfig, encoder: str) -> list[HeadSpec]:
    """The heads that are trained on `encoder`."""
    specs: dict[str, HeadSpec] = {}
    for head in head_configs(config):
        if not head.encoders or encoder in head.encoders:
            spec = _resolve(head, config)
            namesake = specs.setdefault(spec.name, spec).model_copy(update={"plugin_key": spec.plugin_key})
            if namesake != spec or spec.name == "encoder":
                raise BusError(f"The name {spec.name!r} is taken. Give each head a `name` of its own.")
    if not specs:
        raise BusError(f"No head is for the encoder {encoder!r}. Add one, or drop the encoder.")
    return list(specs.values())


def with_search(config: StudyConfig, trials: int) -> StudyConfig:
    """The study with a tuned copy beside each head that has a search space of its own."""
    heads = head_configs(config)
    search = Search.checked({"trials": trials}, "The search")
    tuned = [
        head.model_copy(update={"name": f"{head.name}-tuned", "search": search})
        for head in heads
        if head_kind(head.kind).settings.space and not (head.search or head.experiment)
    ]
    if not tuned:
        tunable = ", ".join(name for name, kind in HEADS.items() if kind.settings.space)
        raise BusError(f"None of the heads can be tuned. Add one of {tunable}, or give one a `search` in a study file.")
    return config.model_copy(update={"heads": [*heads, *tuned]})


def stored_head(kind: str, settings: dict[str, Any]) -> HeadSpec:
    """The head that a run or a model recorded, to be trained again."""
    return HeadSpec(name=shown_name(kind), kind=kind, values=stored_settings(kind, settings).model_dump(mode="json"))


def check_promotable(kind: str, settings: dict[str, Any] | None = None) -> None:
    """Refuse a head that a stored model could not import."""
    graph = str((settings or {}).get("graph", ""))
    for name in (kind, *classes_in(settings), graph):
        if not is_importable(name):
            raise BusError(
                f"A model holds no code, and {short_name(name)} was defined in a notebook, a script or a function. "
                "Put the class in a module, and repeat the study with it."
            )


def _default_name(head: HeadConfig, heads: list[HeadConfig]) -> str:
    """Plug-ins of one class also get their settings in their names, as in `sklearn.svm:SVC(C=10)`."""
    name, text = shown_name(head.kind), " ".join(f"{key}={value}" for key, value in head.settings.items())
    is_shared = any(not other.name and other.kind == head.kind and other.settings != head.settings for other in heads)
    if head.kind in HEADS or not (text and is_shared):
        return name
    return f"{name}({text if len(text) <= 30 else digest(to_plain(head.settings))[:6]})"


def _resolve(head: HeadConfig, config: StudyConfig) -> HeadSpec:
    settings = head_kind(head.kind).settings
    search = head.search and head.search.model_copy(update={"space": _plain_space(head.search.space or settings.space)})
    contexts = tuple(dict.fromkeys(head.contexts)) or settings.contexts
    shared = {"k": config.k} if config.k and issubclass(settings, NeighbourSettings) else {}
    spec = HeadSpec(
        name=head.name, kind=head.kind, values={}, contexts=contexts, search=search, experiment=head.experiment
    ).varied(shared | head.settings)

    if not issubclass(settings, GraphSettings) and contexts != ("single",):
        raise BusError(f"Head {head.name} scores each scan alone. Remove its `contexts`.")
    if issubclass(settings, PropagationSettings) and "split" in contexts:
        raise BusError(f"Head {head.name} needs training labels in its graph. Use the context `joint` or `single`.")
    if spec.leaks and not (head.kind in HEADS and head.experiment):
        raise BusError(
            f"Head {head.name}: `edge_filter: leak` reads test labels, so only a built-in head with an `experiment` "
            "title may use it. Use `train`."
        )
    if search:
        _check_space(spec, search)
    classes = [] if head.kind in HEADS else [head.kind, *classes_in([spec.values, search and search.space])]
    keys = {name: class_key(load_class(name)) for name in classes}
    if spec.chooses_graph:
        graphs: Any = search.space.get("graph", []) if search else []
        keys |= {name: class_key(graph_class(name)) for name in {spec.values["graph"], *graphs} - GRAPH_SETTINGS.keys()}
    return spec.model_copy(update={"plugin_key": keys})


@cache
def _our_code_key(kind: str) -> str:
    """A key for the code that trains every head, and for a built-in head's own module."""
    own = [HEADS[kind].path.partition(":")[0]] if kind in HEADS else []
    # The catalogue only declares settings, whose values count by themselves.
    return imported_code_digest(["bus_core.heads.trainer", *own], leaving_out=[catalogue.__name__])


def _plain_space(space: dict[str, Any]) -> dict[str, Any]:
    return {name: values if isinstance(values, Range) else to_plain(values) for name, values in space.items()}


def _check_space(spec: HeadSpec, search: Search) -> None:
    if "columns" in search.space and spec.chooses_graph:
        raise BusError(f"Head {spec.name} cannot search `columns`. Write one head for each choice.")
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
