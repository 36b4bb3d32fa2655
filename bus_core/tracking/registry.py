"""MLflow's model registry: versions, and the aliases `champion` and `challenger`."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version as installed
from pathlib import Path

import mlflow
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from bus_core.cache.files import lock
from bus_core.cache.keys import PACKAGE
from bus_core.errors import BusError
from bus_core.formats.model import FORMAT, OBJECTION, ROLLED_BACK, VersionTags, upgrade_tags
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.tracker import Tracker, connect_server
from bus_core.utils.text import series

CHAMPION, CHALLENGER = "champion", "challenger"
ENTRY_POINT = "model/served.py"
REQUIREMENTS = (
    "mlflow av charset-normalizer filelock huggingface-hub lazy-loader nibabel numpy opencv-python-headless "
    "pandas pillow platformdirs psutil pydantic pydantic-core pydantic-settings pydicom pynrrd python-calamine "
    "python-dateutil python-gdcm pyyaml requests rich safetensors scikit-image scikit-learn scipy sqlalchemy "
    "timm torch torch-geometric torchvision"
)


@dataclass(frozen=True)
class Registry:
    """One registered model. The aliases are read anew each time, so a move made in MLflow's UI counts."""

    tracker: Tracker
    name: str

    def add(
        self, folder: Path, card: str, tags: VersionTags, columns: Sequence[str], outputs: Mapping[str, str]
    ) -> str:
        """Register the model, and return its version. Of twins from two machines, only the first is kept.

        `columns` are the inputs that it takes from a sheet, and `outputs` has the type of each column of its answer.
        """
        client = self.tracker.client
        try:
            if not self._model():
                client.create_registered_model(self.name, description="For research only. Not a medical device.")
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another machine may have been quicker.
                raise
        with open_run(self.tracker, f"model: {self.name}", {"kind": "model"}) as run_id:
            with self.tracker.uploading(run_id) as staging:
                _save_pyfunc(staging / "model", folder, tags.needs_mask, columns, outputs)
                (staging / "model" / "MODEL_CARD.md").write_text(card, encoding="utf-8")
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            version = client.create_model_version(self.name, source, run_id, _to_mlflow(tags), description=card[:5000])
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
        return {str(version.version): _from_mlflow(version.tags) for version in found}

    def champion(self) -> str:
        model = self._model()
        return str(model.aliases.get(CHAMPION, "")) if model else ""

    def champions(self) -> list[str]:
        """The champions so far that were not rolled back, the present one last."""
        model = self._model()
        history = model.tags.get("bus.champions", "").split() if model else []
        present = self.champion()
        return [*history, present] if present and history[-1:] != [present] else history

    def place(self, version: str, objection: str) -> str:
        """Make a version the champion or, given a reason against that, the challenger. Returns its alias."""
        if objection:
            self.tracker.client.set_model_version_tag(self.name, version, OBJECTION, objection)
            self.tracker.client.set_registered_model_alias(self.name, CHALLENGER, version)
        elif version != self.champion():
            self._set_champions([*self.champions(), version])
        return CHALLENGER if objection else CHAMPION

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
            self.tracker.client.set_model_version_tag(self.name, present, ROLLED_BACK, "true")
            self.place(present, "it was rolled back.")
        return history[-1]

    def _set_champions(self, history: list[str]) -> None:
        client, version = self.tracker.client, history[-1]
        client.set_registered_model_tag(self.name, "bus.champions", " ".join(history[-100:]))
        client.set_registered_model_alias(self.name, CHAMPION, version)
        for tag in (OBJECTION, ROLLED_BACK):
            client.delete_model_version_tag(self.name, version, tag)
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


def _to_mlflow(tags: VersionTags) -> dict[str, str]:
    """The encoder and the head are for people, and every other tag has `bus.` in front."""
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in tags if value != ""}
    return {name if name in ("encoder", "head") else f"bus.{name}": text for name, text in texts.items()}


def _from_mlflow(tags: dict[str, str]) -> VersionTags | None:
    """None for a version that was registered by another tool."""
    if "bus.comparison" not in tags:
        return None
    return VersionTags.model_validate({name.removeprefix("bus."): text for name, text in upgrade_tags(tags).items()})


def _save_pyfunc(
    path: Path, folder: Path, needs_mask: bool, columns: Sequence[str], outputs: Mapping[str, str]
) -> None:
    # MLflow notes where it copied code from; a scratch folder says nothing of the user's machine.
    unused = shutil.ignore_patterns("__pycache__", "ready")
    code = shutil.copytree(PACKAGE, folder.parent / PACKAGE.name, ignore=unused)
    optional = dict.fromkeys(["lesion", "patient", "source", "box", *columns])
    inputs = [
        ColSpec("binary", "image"),
        ColSpec("binary", "mask", required=needs_mask),
        *(ColSpec(AnyType(), name, required=False) for name in optional),
    ]
    mlflow.pyfunc.save_model(
        path,
        python_model=str(code / ENTRY_POINT),
        artifacts={"model": str(folder)},
        code_paths=[str(code)],
        signature=mlflow.models.ModelSignature(
            Schema([*inputs]), Schema([ColSpec(kind, name) for name, kind in outputs.items()])
        ),
        pip_requirements=[f"{name}=={installed(name).split('+')[0]}" for name in REQUIREMENTS.split()],
        metadata={"bus_format": FORMAT, "needs_mask": needs_mask},
    )
