"""MLflow's model registry: versions, and the aliases `champion` and `challenger`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version as installed
from pathlib import Path

import mlflow
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.types import ColSpec, Schema

from bus_core.cache.keys import PACKAGE
from bus_core.errors import BusError, Halt
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.manifest import MANIFEST, MODEL_FORMAT, Manifest
from bus_core.tracking.tracker import Tracker, connect_server
from bus_core.utils.text import series

CHAMPION, CHALLENGER = "champion", "challenger"
REQUIREMENTS = (
    "mlflow filelock numpy opencv-python-headless pandas pillow platformdirs pydantic pydicom pyyaml rich "
    "python-gdcm safetensors scikit-image scipy timm torch torch-geometric torchvision"
)


@dataclass(frozen=True)
class GateMetrics:
    """What the gates know of a version."""

    comparison: str
    validation_auc: float
    simulated: bool
    needs_mask: bool


@dataclass(frozen=True)
class Registry:
    """One registered model. The aliases are read anew each time, so a move made in MLflow's UI counts."""

    tracker: Tracker
    name: str

    def add(self, folder: Path, manifest: Manifest, card: str, standing: GateMetrics) -> str:
        client = self.tracker.client
        if not self._model():
            client.create_registered_model(self.name, description="For research only. Not a medical device.")
        with open_run(self.tracker, f"model: {self.name}", {"kind": "model"}) as run_id:
            with self.tracker.uploading(run_id) as staging:
                _save_pyfunc(staging / "model", folder, manifest)
                (staging / "model" / "MODEL_CARD.md").write_text(card, encoding="utf-8")
            tags = {
                "encoder": manifest.encoder.name,
                "head": manifest.head,
                "bus.comparison": standing.comparison,
                "bus.validation_auc": repr(standing.validation_auc),
                "bus.simulated": str(standing.simulated).lower(),
                "bus.needs_mask": str(standing.needs_mask).lower(),
            }
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            return str(client.create_model_version(self.name, source, run_id, tags, description=card[:5000]).version)

    def champion(self) -> str:
        model = self._model()
        return str(model.aliases.get(CHAMPION, "")) if model else ""

    def standing(self, version: str) -> GateMetrics | None:
        tags = self.tracker.client.get_model_version(self.name, version).tags
        if "bus.comparison" not in tags:
            return None
        flags = (tags[name] == "true" for name in ("bus.simulated", "bus.needs_mask"))
        return GateMetrics(tags["bus.comparison"], float(tags["bus.validation_auc"]), *flags)

    def place(self, version: str, objection: str) -> None:
        if objection:
            self.tracker.client.set_model_version_tag(self.name, version, "why_not_champion", objection)
            self.tracker.client.set_registered_model_alias(self.name, CHALLENGER, version)
        else:
            self._crown([*self._line(), version])

    def roll_back(self) -> str:
        """Give the alias back to the champion before this one, which becomes the challenger."""
        if not self._model():
            raise BusError(f"There is no registered model {self.name!r}. Check the name.")
        versions = {str(v.version) for v in self.tracker.client.search_model_versions() if v.name == self.name}
        present = self.champion()
        line = [version for version in self._line() if version in versions and version != present]
        if not line:
            raise BusError(f"{self.name} has had no earlier champion. Move the alias in MLflow's UI instead.")
        self._crown(line)
        if present:
            self.place(present, "it was rolled back.")
        return line[-1]

    def _line(self) -> list[str]:
        """The champions so far, the present one last."""
        model = self._model()
        line = model.tags.get("bus.champions", "").split() if model else []
        present = self.champion()
        return [*line, present] if present and line[-1:] != [present] else line

    def _crown(self, line: list[str]) -> None:
        self.tracker.client.set_registered_model_tag(self.name, "bus.champions", " ".join(line[-100:]))
        self.tracker.client.set_registered_model_alias(self.name, CHAMPION, line[-1])

    def _model(self) -> RegisteredModel | None:
        try:
            return self.tracker.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise


def registered_as(uri: str) -> tuple[str, str]:
    """The name and version that a `models:/` URI points to now. Any other has a name and no version."""
    if not uri.startswith("models:/"):
        return Path(uri).absolute().name, ""
    tracker = connect_server()
    try:
        with tracker.explaining():
            name, *version = get_model_name_and_version(tracker.client, uri)
            return name, str(tracker.client.get_model_version(name, version[0]).version)
    except Halt:
        raise
    except (BusError, IndexError):
        models = tracker.client.search_registered_models()
        known = [f"models:/{model.name}@{alias}" for model in models for alias in sorted(model.aliases)]
        cure = f"Choose from: {series(known)}." if known else "Register one with `bus promote`."
        raise BusError(f"There is no model {uri}. {cure}") from None


@contextmanager
def model_folder(uri: str) -> Iterator[Path]:
    """The files that `Predictor` reads. The code stored beside them is not run."""
    with tempfile.TemporaryDirectory(prefix="bus-", ignore_cleanup_errors=True) as scratch:
        if not (root := Path(uri).expanduser()).is_dir():
            if not uri.startswith(("models:/", "runs:/")):
                raise BusError(f"{uri!r} is not a model. Write models:/NAME@champion, models:/NAME/3 or a folder.")
            tracker = connect_server()
            with tracker.explaining():
                root = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch, tracking_uri=tracker.uri))
        if not (root / "artifacts" / "model" / MANIFEST).exists():
            raise BusError(f"{uri} was not made by `bus promote`. Give a model that was.")
        yield root / "artifacts" / "model"


def _save_pyfunc(path: Path, folder: Path, manifest: Manifest) -> None:
    # MLflow notes where it copied code from; a scratch folder says nothing of the user's machine.
    code = shutil.copytree(PACKAGE, folder.parent / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    inputs = [ColSpec("binary", "image"), ColSpec("binary", "mask", required=manifest.encoder.needs_mask)]
    outputs = {"probability": "double", "decision": "string", "unfamiliar": "boolean"}
    outputs |= {f"fold_{member.fold}": "double" for member in manifest.members}
    outputs |= {"remarks": "string", "error": "string"}
    mlflow.pyfunc.save_model(
        path,
        python_model=str(code / "model" / "served.py"),
        artifacts={"model": str(folder)},
        code_paths=[str(code)],
        signature=mlflow.models.ModelSignature(
            Schema([*inputs]), Schema([ColSpec(kind, name) for name, kind in outputs.items()])
        ),
        pip_requirements=[f"{name}=={installed(name).split('+')[0]}" for name in REQUIREMENTS.split()],
        metadata={"bus_format": MODEL_FORMAT, "needs_mask": manifest.encoder.needs_mask},
    )
