"""The options that describe a study, and how they become its config."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from bus_core.errors import BusError
from bus_core.utils.folders import expanded

if TYPE_CHECKING:
    from bus_core.config import DataOptions, StudyConfig

PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "studies").glob("*.yaml"))}


def listed(values: list[str]) -> list[str]:
    """Commas separate values, except in the name of something that exists."""
    pieces = [piece for value in values for piece in ([value] if _exists(value) else value.split(","))]
    return [piece.strip() for piece in pieces if piece.strip()]


def _exists(value: str) -> bool:
    return len(value) < 256 and expanded(value.split("=", 1)[-1]).exists()


@Parameter(name="*")
@dataclass(kw_only=True)
class SheetOptions:
    column: list[str] = field(default_factory=list)
    """OURS=YOURS: the header of one of your sheet's columns, such as label=Befund."""
    label: list[str] = field(default_factory=list)
    """YOURS=OURS: what one of your labels means, such as 2=malignant."""
    classes: str = ""
    """NEGATIVE,POSITIVE: the names of the two classes; benign,malignant by default."""
    organ: str = ""
    """What the scans show, for the text of reports; breast by default."""
    patient_folders: bool | None = None
    """The folder that holds a scan is its patient, as in benign/PATIENT/scan.png."""

    def given(self) -> dict[str, Any]:
        """The fields of `DataOptions` that the user set."""
        classes = [name.strip() for name in self.classes.split(",")] if self.classes else None
        if classes and len(classes) != 2:
            raise BusError(f"--classes takes two names, as in benign,malignant, not {self.classes!r}.")
        values = {"columns": self.columns, "labels": self.labels, "classes": classes, "organ": self.organ}
        return _set(values | {"patient_folders": self.patient_folders})

    def checked(self) -> "DataOptions":
        from bus_core.config import DataOptions

        return DataOptions.checked(self.given(), "The options")

    @property
    def columns(self) -> dict[str, str]:
        return _pairs("--column", self.column)

    @property
    def labels(self) -> dict[str, str]:
        return _pairs("--label", self.label)


@Parameter(name="*")
@dataclass(kw_only=True)
class ComparisonOptions:
    scores: str = ""
    """A sheet with `file` and a column for each reader or outside model, to compare with."""
    readers: list[str] = field(default_factory=list)
    """The columns of --scores that hold people's calls or ratings, such as anna,ben. No other column is used."""
    models: list[str] = field(default_factory=list)
    """The columns of --scores that hold the scores of outside models."""
    subgroup: list[str] = field(default_factory=list)
    """A column of the sheet, such as age, by which results are also given. Repeat it, or use commas."""
    sensitivity: float | None = None
    """The sensitivity for which thresholds are chosen on validation scans; 0.9 by default."""
    prevalence: float | None = None
    """Also give predictive values at this share of positive cases, such as 0.05."""

    def given(self) -> dict[str, Any]:
        """The fields of `ClinicalOptions` that the user set."""
        lists = {"readers": listed(self.readers), "models": listed(self.models), "subgroups": listed(self.subgroup)}
        return _set(lists | {"scores": self.scores, "sensitivity": self.sensitivity, "prevalence": self.prevalence})


@Parameter(name="*")
@dataclass(kw_only=True)
class StudyOptions:
    data: list[str] = field(default_factory=list)
    """demo (the default), a dataset's name, a folder or a label sheet. Repeat it, or use commas."""
    encoder: list[str] = field(default_factory=list)
    """mae (the default), dinov2, dino, ijepa, resnet18, cnn, clinical, hog, timm:NAME, a checkpoint,
    table:FILE, column:NAME or package.module:Class. Join several with +."""
    head: list[str] = field(default_factory=list)
    """gcn, linear, mlp, knn (the default four), ffn-gnn, gated-gnn, or your own package.module:Class."""
    protocol: Literal["cv", "holdout", "leave-source-out", "given"] | None = None
    """How scans are split: given if the sheet has a split or fold column, and cv otherwise."""
    test_from: str | None = None
    """Test on the scans from this day on, written as 2024-03-01. Needs a date column."""
    folds: int | None = None
    """The number of folds; 3 by default."""
    k: Annotated[int | None, Parameter(name="--k")] = None
    """Neighbours of each scan; 7 by default."""
    seed: int | None = None
    """Decides the folds and all training; 0 by default."""
    frozen: bool | None = None
    """Use the encoders as pretrained, without fine-tuning."""
    shuffle_labels: bool | None = None
    """A control: with randomly permuted labels, every AUC should be near 0.5."""
    study: str = ""
    """A YAML file, or encoder-homophily, clinical-features, best or best-with-masks. Other options override it."""
    experiment: str | None = None
    """The MLflow experiment."""
    device: str | None = None
    """cpu, cuda, cuda:1 or mps; BUS_DEVICE, or else a GPU if there is one, by default."""
    out: Path | None = None
    """The report's folder; reports/EXPERIMENT by default."""

    def config(self, sheet: SheetOptions, comparison: ComparisonOptions) -> "StudyConfig":
        from bus_core.config import StudyConfig, read_study

        base = read_study(self._study_file()) if self.study else StudyConfig()
        own = ("protocol", "test_from", "folds", "k", "seed", "frozen", "shuffle_labels", "experiment", "device")
        given = {name: value for name in own if (value := getattr(self, name)) is not None}
        lists = {"data": self.data, "encoders": self.encoder, "heads": self.head}
        given |= {name: listed(values) for name, values in lists.items() if values}
        given |= sheet.given() | comparison.given()
        given |= {"columns": base.columns | sheet.columns, "labels": base.labels | sheet.labels}
        return StudyConfig.checked(base.model_dump(exclude_unset=True) | given, "The options")

    def _study_file(self) -> Path:
        file = PRESETS.get(self.study, expanded(self.study))
        if not file.is_file():
            raise BusError(f"There is no study {self.study!r}. Give a YAML file, or one of: {', '.join(PRESETS)}.")
        return file


def command_line(words: list[str]) -> str:
    """The command without the report's folder, which has no bearing on the results."""
    kept = [
        word
        for word, before in zip(words, ["", *words], strict=False)
        if word.split("=")[0] != "--out" and before != "--out"
    ]
    return shlex.join(["bus", *kept])


def _set(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, "", [], {})}


def _pairs(option: str, values: list[str]) -> dict[str, str]:
    """Commas separate pairs, unless that leaves a piece without its = sign."""
    pairs = {}
    for value in values:
        if "=" not in value:
            raise BusError(f"{option} takes two names with = between them, not {value!r}.")
        pieces = value.split(",")
        for pair in pieces if all("=" in piece for piece in pieces) else [value]:
            left, _, right = pair.partition("=")
            pairs[left.strip()] = right.strip()
    return pairs
