"""A study's settings: the same typed model behind the command line, a YAML file and the Prefect form."""

import os
import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from bus_core.errors import BusError
from bus_core.targets import Target
from bus_core.utils.estimators import estimator_settings, to_plain
from bus_core.utils.folders import expanded
from bus_core.utils.plugins import name_of
from bus_core.utils.strict import Strict, explained

CLASSES = ("benign", "malignant")
MAX_CLASSES = 50
ORGAN = "breast"
SWEEPS = {"labels": 1.0, "noise": 0.0}
"""What a sweep can vary, and the value that leaves the labels as they are."""
PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
"""The studies that ship."""

Context = Literal["split", "joint", "single"]
Protocol = Literal["cv", "holdout", "leave-source-out", "given"]
StopOn = Literal["auc", "accuracy"]
PatientIds = Literal["shared", "per-source"]


def _named(value: Any) -> Any:
    if isinstance(value, type):
        return name_of(value)
    if hasattr(value, "get_params"):
        return HeadConfig(kind=name_of(type(value)), settings=estimator_settings(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_list(given: Any) -> list[Any]:
    """One item needs no list. From Python, a path, a class or a scikit-learn classifier may be given as it is."""
    return [_named(item) for item in (given if isinstance(given, list | tuple) else [given])]


def listed(*texts: str) -> list[str]:
    """The values of an option or a line of a study file. Commas separate them, except in a path that exists.

    >>> listed("mae, hog", "dino")
    ['mae', 'hog', 'dino']
    """
    pieces = [piece for text in texts for piece in ([text] if _exists(text) else text.split(","))]
    return [piece.strip() for piece in pieces if piece.strip()]


def _exists(text: str) -> bool:
    return len(text) < 256 and expanded(text.split("=", 1)[-1]).exists()


def _year_first(day: Any) -> Any:
    if isinstance(day, int) or (isinstance(day, str) and not re.match(r"\d{4}-\d\d-\d\d", day)):
        raise ValueError("write the day as year-month-day, such as 2024-03-01")
    return day


Names = Annotated[list[str], BeforeValidator(as_list)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Day = Annotated[date | None, BeforeValidator(_year_first)]
Experiment = Annotated[str, Field(description="The MLflow experiment; MLflow's own default if not given.")]
DeviceName = Annotated[
    str, Field(description="cpu, cuda, cuda:1 or mps. If not given: BUS_DEVICE, or else a GPU if there is one.")
]
StudyRun = Annotated[str, Field(description="The id of a study's run, to use its scans and folds and not the latest.")]

Named = Annotated[str, BeforeValidator(_named)]
"""Text, which from Python may be given as a path or a class."""

Setting = Annotated[Any, PlainSerializer(lambda value: to_jsonable_python(value, fallback=to_plain), when_used="json")]
"""A head's setting, which from Python may be an estimator or a NumPy number."""


class Range(Strict):
    """Whole numbers if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False


Space = dict[str, Range | list[Setting]]


class Checkpoint(Strict):
    """A user's own weights."""

    file: Named
    base: str = ""
    """The encoder whose architecture they have, such as `mae` or `timm:resnet50`. Recognised if not given."""
    saw: list[str] = Field([])
    """Sources that were part of their pretraining. A report on those sources says so."""
    licence: str = ""
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None


MAX_BLOCKS = 99


class FineTuning(Strict):
    """How an encoder is trained, with Adam."""

    blocks: Annotated[int, Field(ge=1, le=MAX_BLOCKS)] | Literal["all"] | None = None
    """How many of the last blocks are trained, or all. If not set, that is one block, and none with @found."""
    augment: bool = False
    """Alter each training scan afresh in every epoch."""
    rank: int = Field(0, ge=0, le=256)
    """Train adapters of this rank in a vision transformer's blocks, in place of the blocks' own weights."""
    epochs: int = Field(50, ge=1)
    patience: int | None = Field(10, ge=1)
    """Stop after this many epochs without a gain, and keep the best one. With null, train on and keep the last one."""
    batch_size: int = Field(32, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: float = Field(1e-4, ge=0)
    stop_on: StopOn = "auc"
    """The validation metric that chooses the epoch. The papers use accuracy, which fails when one class is rare."""
    mixed_precision: bool = True
    """Use 16-bit products on a device that has them, in the trunk and in training."""


class Search(Strict):
    """A search of a head's settings, made anew on each fold's validation scans."""

    sampler: Literal["tpe", "gp", "grid", "stepwise"] = "tpe"
    trials: int = Field(50, ge=1)
    """For `tpe` and `gp`; the other two try all that they are given."""
    space: Space = Field({})
    """A range or a list for each setting. The head's own space if not given."""


class HeadConfig(Strict):
    kind: Named
    name: str = ""
    settings: dict[str, Setting] = Field({})
    contexts: list[Context] = Field([])
    encoders: list[str] = Field([])
    """The encoders that it is trained on; all if not given."""
    search: Search | None = None
    experiment: str = ""
    """Makes it a side experiment: reported under this title, and never ranked."""

    @field_validator("settings")
    @classmethod
    def _graph_by_name(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"graph": name_of(graph)} if isinstance(graph := settings.get("graph"), type) else settings


class Repeat(Strict):
    """One more training of a head: with another seed, at a point of a sweep, or both."""

    head: str
    seed: int
    sweep: str = ""
    value: float = 0


class DataOptions(Strict):
    """How the data is read."""

    columns: dict[str, str] = Field({})
    """Our name of a column and its header in your sheet, such as label=Befund."""
    labels: dict[str, str] = Field({})
    """Your spelling of a label and what it means (a class, or normal), such as 2=malignant."""
    classes: tuple[str, ...] = CLASSES
    """The names of two classes or more. Of two, the second is the positive one."""
    positive: str = ""
    """With more than two classes: the class that the clinical results are about. It is malignant if not given."""
    frames: int = Field(8, ge=1, le=64)
    """How many evenly spaced frames of a clip are used."""
    organ: str = ORGAN
    """What the scans show, for reports and model cards. Only breast scans can use the ready lesion finder."""
    patient_folders: bool = False
    """The folder that holds a scan is its patient, as in benign/PATIENT/scan.png."""
    patient_ids: PatientIds | None = None
    """Whether equal patient ids in two of your sources are one patient. A command asks when it needs to know."""

    @property
    def target(self) -> Target:
        return Target(self.classes, self.positive)

    @field_validator("classes")
    @classmethod
    def _different_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.strip() for name in names)
        if not 2 <= len(names) <= MAX_CLASSES:
            raise ValueError(f"give 2 to {MAX_CLASSES} names, as in benign,malignant")
        if not all(names) or len({name.casefold() for name in names}) < len(names):
            raise ValueError("the classes need different names")
        return names

    @field_validator("positive")
    @classmethod
    def _among_the_classes(cls, name: str, info: ValidationInfo) -> str:
        classes = info.data.get("classes", ())
        if name and name not in classes:
            raise ValueError(f"choose one of the classes: {', '.join(classes)}")
        if name and len(classes) == 2 and name != classes[1]:
            raise ValueError(f"of two classes the second is positive, so write --classes {classes[1]},{name}")
        return name


class ClinicalOptions(Strict):
    """What a report compares the model with, and how it describes its clinical use."""

    scores: Named = ""
    """A sheet with `file` and a column for each reader or outside model, to compare with."""
    readers: Names = Field([])
    """The columns of `scores` that hold people's calls or ratings, such as anna,ben. No other column is used.
    anna:anna_with_AI pairs a reader's unaided and aided calls."""
    models: Names = Field([])
    """The columns of `scores` that hold the scores of outside models."""
    subgroups: Names = Field([])
    """Columns of the sheet by which results are also given, such as age."""
    sensitivity: float = Field(0.9, gt=0, le=1)
    """The sensitivity for which thresholds are chosen on validation scans."""
    prevalence: float | None = Field(None, gt=0, lt=1)
    """Also give predictive values at this share of positive cases, such as 0.05."""
    margin: float | None = Field(None, gt=0, lt=1)
    """Test whether the model is at most this much worse than the average reader, such as 0.05."""


class StudyConfig(ClinicalOptions, DataOptions):
    data: Names = Field(["demo"], min_length=1)
    """One or more of: demo, a dataset's name, a folder or a label sheet."""
    encoders: Names = Field(["mae"], min_length=1)
    """One or more of: mae, dinov2, dino, ijepa, resnet18, cnn, clinical, hog, timm:NAME, a checkpoint, table:FILE,
    column:NAME or package.module:Class. Join several into one with +, as in dinov2@frozen+clinical."""
    heads: Annotated[list[str | HeadConfig], BeforeValidator(as_list)] = Field(
        ["gcn", "linear", "mlp", "knn"], min_length=1
    )
    """One or more of: gcn, linear, mlp, knn, ffn-gnn, gated-gnn, label-propagation, correct-and-smooth, or your own
    package.module:Class."""
    protocol: Protocol | None = None
    """How scans are split. If not set: `given` if the sheet has a `split` or `fold` column, and else `cv`."""
    test_from: Day = None
    """Test on the scans from this day on. The data needs dates."""
    folds: int = Field(3, ge=1)
    """The number of folds."""
    k: int | None = Field(None, ge=1)
    """Neighbours of each scan, for every head that does not set its own; 7 if not given."""
    seed: list[Seed] | Seed = 0
    """Decides the folds and all training. With several, such as 0,1,2, the report also pools them."""
    sweep: dict[str, list[float]] = Field({})
    """Also train each head with a share of the labels, as in labels=0.1,0.3, or with wrong ones, as in noise=0.2."""
    frozen: bool = False
    """Use the encoders as pretrained, without fine-tuning."""
    shuffle_labels: bool = False
    """A control: with randomly permuted labels, every AUC should be near 0.5."""
    name: str = "study"
    """The report's title."""
    experiment: Experiment = ""
    device: DeviceName = ""
    fine_tuning: FineTuning = FineTuning()
    checkpoints: dict[str, Checkpoint] = Field({})
    """Your own weights, under the names by which `encoders` lists them."""

    @property
    def seeds(self) -> list[int]:
        """The first is that of the report's main results, and of a promoted model."""
        return self.seed if isinstance(self.seed, list) else [self.seed]

    @field_validator("seed")
    @classmethod
    def _different_seeds(cls, seed: list[int] | int) -> list[int] | int:
        if isinstance(seed, list) and not 0 < len(set(seed)) == len(seed):
            raise ValueError("give one seed, or several different ones")
        return seed[0] if isinstance(seed, list) and len(seed) == 1 else seed

    @field_validator("sweep", mode="before")
    @classmethod
    def _listed_shares(cls, sweep: Any) -> Any:
        if not isinstance(sweep, dict):
            return sweep
        return {name: listed(one) if isinstance(one, str) else as_list(one) for name, one in sweep.items()}

    @field_validator("sweep")
    @classmethod
    def _shares(cls, sweep: dict[str, list[float]]) -> dict[str, list[float]]:
        for name, shares in sweep.items():
            if name not in SWEEPS or not shares or not all(0 < one < 1 or one == SWEEPS[name] for one in shares):
                raise ValueError("give shares between 0 and 1, as in labels=0.1,0.3,1 or noise=0,0.2")
        return {name: sorted(set(shares)) for name, shares in sweep.items()}

    @model_validator(mode="wrap")
    @classmethod
    def _raising_bus_errors(cls, values: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        try:
            return validate(values)
        except ValidationError as error:
            raise explained(error, info.context or "StudyConfig") from None

    def overridden(self, **options: Any) -> Self:
        """A checked copy with other settings. `columns` and `labels` add to the present ones.

        >>> read_study("best").overridden(data="busi", folds=5).folds
        5
        """
        for name in options.keys() & {"columns", "labels"}:
            options[name] = getattr(self, name) | options[name]
        return self.checked(self.model_dump(exclude_unset=True) | options, "The options")


class ReportOptions(Strict):
    """Which study a report is about."""

    experiment: Experiment = ""
    run: StudyRun = ""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Keys are text, so that a label `0` or `no` can be mapped, and none may silently replace another."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_study(study: str | os.PathLike[str]) -> StudyConfig:
    """The settings in a study file.

    Args:
        study: A YAML file, or the name of a study that ships. Paths that exist beside the file are taken from there.

    >>> read_study("clinical-features").encoders[0]
    'clinical'
    """
    if not (file := PRESETS.get(os.fspath(study), expanded(study))).is_file():
        raise BusError(f"There is no study '{study}'. Give a YAML file, or one of: {', '.join(PRESETS)}.")
    try:
        values = yaml.load(file.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise BusError(f"{file.name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise BusError(f"{file.name} holds no settings. Write one on each line, such as `encoders: [mae]`.")
    for key in ("data", "encoders", "heads", "classes", "readers", "models", "subgroups", "seed"):
        if isinstance(values.get(key), str):
            values[key] = listed(values[key])
    config = StudyConfig.checked({"name": file.stem, **values}, file.name)

    def beside(item: str) -> str:
        return str(file.parent / item) if (file.parent / item).exists() else item

    def tables_beside(encoders: list[str]) -> list[str]:
        return [re.sub(r"(?<=\btable:)[^+]+", lambda found: beside(found[0]), encoder) for encoder in encoders]

    heads = [
        h if isinstance(h, str) else h.model_copy(update={"encoders": tables_beside(h.encoders)}) for h in config.heads
    ]
    checkpoints = {name: own.model_copy(update={"file": beside(own.file)}) for name, own in config.checkpoints.items()}
    changes = {"data": [beside(item) for item in config.data], "scores": config.scores and beside(config.scores)}
    return config.model_copy(
        update=changes | {"encoders": tables_beside(config.encoders), "heads": heads, "checkpoints": checkpoints}
    )
