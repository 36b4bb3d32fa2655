"""A study's settings: the same typed model behind the command line, a YAML file and the Prefect form."""

from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field

from bus_core.errors import BusError
from bus_core.heads.catalogue import Context, Space
from bus_core.strict import Strict


class Checkpoint(Strict):
    """A user's own weights."""

    file: str
    base: str = ""
    """The encoder whose architecture they have, such as `mae` or `timm:resnet50`. Recognised if not given."""
    saw: list[str] = Field([])
    """Sources that were part of their pretraining. A report on those sources says so."""
    licence: str = ""
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None


class FineTuning(Strict):
    """How an encoder's last block is trained, with Adam."""

    epochs: int = Field(50, ge=1)
    patience: int = Field(10, ge=1)
    batch_size: int = Field(32, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: float = Field(1e-4, ge=0)


class Search(Strict):
    """A search of a head's settings, made anew on each fold's validation scans."""

    sampler: Literal["tpe", "gp", "grid", "stepwise"] = "tpe"
    trials: int = Field(50, ge=1)
    """For `tpe` and `gp`; the other two try all that they are given."""
    space: Space = Field({})
    """A range or a list for each setting. The head's own space if not given."""


class HeadConfig(Strict):
    kind: str
    name: str = ""
    settings: dict[str, Any] = Field({})
    contexts: list[Context] = Field([])
    encoders: list[str] = Field([])
    """The encoders that it is trained on; all if not given."""
    search: Search | None = None
    experiment: str = ""
    """Makes it a side experiment: reported under this title, and never ranked."""


class StudyConfig(Strict):
    name: str = "study"
    data: list[str] = Field(["demo"], min_length=1)
    """Each is `demo`, a dataset's name, a folder or a label sheet."""
    encoders: list[str] = Field(["mae"], min_length=1)
    """Such as `mae`, `dinov2@frozen`, `timm:resnet50`, `dinov2+clinical` or a checkpoint."""
    heads: list[str | HeadConfig] = Field(["gcn", "linear", "mlp", "knn"], min_length=1)
    protocol: Literal["cv", "holdout", "leave-source-out"] = "cv"
    folds: int = Field(3, ge=1)
    k: int | None = Field(None, ge=1)
    """Neighbours of each scan, for every head that does not set its own; 7 if not given."""
    seed: int = Field(0, ge=0, lt=2**31)
    frozen: bool = False
    """Use the encoders as pretrained, without fine-tuning."""
    shuffle_labels: bool = False
    """A control: with labels dealt at random, every AUC should be near 0.5."""
    experiment: str = ""
    """The MLflow experiment; MLflow's own default if not given."""
    columns: dict[str, str] = Field({})
    """Our name of a column, and its header in your sheet."""
    labels: dict[str, str] = Field({})
    """Your spelling of a label, and what it means: benign, malignant or normal."""
    fine_tuning: FineTuning = FineTuning()
    checkpoints: dict[str, Checkpoint] = Field({})
    """Your own weights, under the names by which `encoders` lists them."""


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


def read_study(file: Path) -> StudyConfig:
    """Paths in the file that exist beside it are taken from there."""
    try:
        values = yaml.load(file.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise BusError(f"{file.name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise BusError(f"{file.name} holds no settings. Write one on each line, such as `encoders: [mae]`.")
    for key in ("data", "encoders", "heads"):
        if isinstance(values.get(key), str):
            values[key] = [item.strip() for item in values[key].split(",")]
    config = StudyConfig.checked({"name": file.stem, **values}, file.name)

    def beside(item: str) -> str:
        return str(file.parent / item) if (file.parent / item).exists() else item

    checkpoints = {name: own.model_copy(update={"file": beside(own.file)}) for name, own in config.checkpoints.items()}
    return config.model_copy(update={"data": [beside(item) for item in config.data], "checkpoints": checkpoints})
