"""MLflow's model registry: versions, and the aliases `champion` and `challenger`."""

import json
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version as installed
from pathlib import Path
from typing import Self

import mlflow
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from pydantic import BaseModel

from bus_core.cache.files import lock
from bus_core.cache.keys import PACKAGE
from bus_core.errors import BusError
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.manifest import MODEL_FORMAT, Manifest
from bus_core.tracking.tracker import Tracker, connect_server
from bus_core.utils.text import series

CHAMPION, CHALLENGER = "champion", "challenger"
WHY, ROLLED_BACK = "why_not_champion", "it was rolled back"
REQUIREMENTS = (
    "mlflow charset-normalizer filelock huggingface-hub nibabel numpy opencv-python-headless pandas pillow "
    "platformdirs psutil pydantic pydantic-core pydantic-settings pydicom pynrrd python-calamine python-dateutil "
    "python-gdcm pyyaml requests rich safetensors scikit-image scikit-learn scipy sqlalchemy timm torch "
    "torch-geometric torchvision"
)


class VersionTags(BaseModel):
    """What the gates know of a version. Each field is a tag, with `bus.` in front of all but the first two."""

    encoder: str
    head: str
    comparison: str
    validation_auc: float
    simulated: bool
    needs_mask: bool
    identity: str = ""
    """Equal for two versions that would be the same model."""
    study: str = ""
    data: str = ""
    """The study's run, and the fingerprint of its scans."""
    parent: str = ""
    """The model from which it was adapted."""

    @property
    def training(self) -> tuple[str, str, str, float]:
        """Equal for two versions with the same weights, whatever their thresholds."""
        return self.encoder, self.head, self.comparison, self.validation_auc

    def to_mlflow(self) -> dict[str, str]:
        return {
            name if name in ("encoder", "head") else f"bus.{name}": value
            if isinstance(value, str)
            else json.dumps(value)
            for name, value in self
            if value != ""
        }

    @classmethod
    def from_mlflow(cls, tags: dict[str, str]) -> Self | None:
        """None for a version that was registered by another tool."""
        if "bus.comparison" not in tags:
            return None
        return cls.model_validate({name.removeprefix("bus."): value for name, value in tags.items()})


@dataclass(frozen=True)
class Registry:
    """One registered model. The aliases are read anew each time, so a move made in MLflow's UI counts."""

    tracker: Tracker
    name: str

    def add(self, folder: Path, manifest: Manifest, card: str, tags: VersionTags) -> str:
        """Register the model, and return its version. Of twins from two machines, only the first is kept."""
        client = self.tracker.client
        try:
            if not self._model():
                client.create_registered_model(self.name, description="For research only. Not a medical device.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another machine may have been quicker.
                raise
        with open_run(self.tracker, f"model: {self.name}", {"kind": "model"}) as run_id:
            with self.tracker.uploading(run_id) as staging:
                _save_pyfunc(staging / "model", folder, manifest)
                (staging / "model" / "MODEL_CARD.md").write_text(card, encoding="utf-8")
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            version = client.create_model_version(self.name, source, run_id, tags.to_mlflow(), description=card[:5000])
        if (first := self.find(tags)) != str(version.version):
            client.delete_model_version(self.name, version.version)
            client.delete_run(run_id)
        return first

    def locked(self) -> AbstractContextManager[object]:
        """Makes this machine's other processes wait, so that each sees the versions and aliases of the one before."""
        return lock(self.tracker.uri, self.name)

    def find(self, tags: VersionTags) -> str:
        """The first version that is the same model, or ""."""
        same = [version for version, known in self.versions().items() if known and known.identity == tags.identity]
        return same[-1] if same else ""

    def versions(self) -> dict[str, VersionTags | None]:
        """By number, the newest first."""
        found = [version for version in self.tracker.client.search_model_versions() if version.name == self.name]
        found.sort(key=lambda version: -int(version.version))
        return {str(version.version): VersionTags.from_mlflow(version.tags) for version in found}

    def champion(self) -> str:
        model = self._model()
        return str(model.aliases.get(CHAMPION, "")) if model else ""

    def champions(self) -> list[str]:
        """The champions so far that were not rolled back, the present one last."""
        model = self._model()
        history = model.tags.get("bus.champions", "").split() if model else []
        present = self.champion()
        return [*history, present] if present and history[-1:] != [present] else history

    def was_rolled_back(self, version: str) -> bool:
        return self.tracker.client.get_model_version(self.name, version).tags.get(WHY, "").startswith(ROLLED_BACK)

    def place(self, version: str, objection: str) -> None:
        """Make a version the champion or, given a reason against that, the challenger."""
        if objection:
            self.tracker.client.set_model_version_tag(self.name, version, WHY, objection)
            self.tracker.client.set_registered_model_alias(self.name, CHALLENGER, version)
        elif version != self.champion():
            self._set_champions([*self.champions(), version])

    def roll_back(self) -> str:
        """Give the alias back to the champion before this one, which becomes the challenger."""
        if not self._model():
            raise BusError(f"There is no registered model {self.name!r}. Check the name.")
        versions, present = self.versions(), self.champion()
        history = [version for version in self.champions() if version in versions and version != present]
        if not history:
            raise BusError(f"{self.name} has had no earlier champion. Move the alias in MLflow's UI instead.")
        self._set_champions(history)
        if present:
            self.place(present, f"{ROLLED_BACK}.")
        return history[-1]

    def _set_champions(self, history: list[str]) -> None:
        client, version = self.tracker.client, history[-1]
        client.set_registered_model_tag(self.name, "bus.champions", " ".join(history[-100:]))
        client.set_registered_model_alias(self.name, CHAMPION, version)
        client.delete_model_version_tag(self.name, version, WHY)
        if str(client.get_registered_model(self.name).aliases.get(CHALLENGER)) == version:
            client.delete_registered_model_alias(self.name, CHALLENGER)

    def _model(self) -> RegisteredModel | None:
        try:
            return self.tracker.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise


def download(uri: str, scratch: str) -> tuple[Path, str, str]:
    """The folder, name and version of the model at a `models:/` or `runs:/` URI."""
    tracker, name, version = connect_server(), "model", ""
    with tracker.explaining():
        if uri.startswith("models:/"):
            name, version = _resolve(tracker, uri)
            uri = f"models:/{name}/{version}"  # The alias may move meanwhile.
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch, tracking_uri=tracker.uri)), name, version


def _resolve(tracker: Tracker, uri: str) -> tuple[str, str]:
    try:
        name, version = get_model_name_and_version(tracker.client, uri)
        return name, str(tracker.client.get_model_version(name, version).version)
    except (MlflowException, ValueError):
        models = tracker.client.search_registered_models()  # This fails too if the server is the cause.
        known = [f"models:/{model.name}@{alias}" for model in models for alias in sorted(model.aliases)]
        cure = f"Choose from: {series(known)}." if known else "Register one with `bus promote`."
        raise BusError(f"There is no model {uri}. {cure}") from None


def _save_pyfunc(path: Path, folder: Path, manifest: Manifest) -> None:
    # MLflow notes where it copied code from; a scratch folder says nothing of the user's machine.
    code = shutil.copytree(PACKAGE, folder.parent / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    encoder = manifest.encoder
    optional = dict.fromkeys(["lesion", "patient", "source", "box", *encoder.columns])
    inputs = [
        ColSpec("binary", "image"),
        ColSpec("binary", "mask", required=encoder.needs_mask),
        *(ColSpec(AnyType(), name, required=False) for name in optional),
    ]
    mlflow.pyfunc.save_model(
        path,
        python_model=str(code / "model" / "served.py"),
        artifacts={"model": str(folder)},
        code_paths=[str(code)],
        signature=mlflow.models.ModelSignature(
            Schema([*inputs]), Schema([ColSpec(kind, name) for name, kind in manifest.outputs.items()])
        ),
        pip_requirements=[f"{name}=={installed(name).split('+')[0]}" for name in REQUIREMENTS.split()],
        metadata={"bus_format": MODEL_FORMAT, "needs_mask": manifest.encoder.needs_mask},
    )
