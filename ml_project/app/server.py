"""The app's routes. The server keeps nothing: each page holds its own files and answers, and sends them as needed."""

import io
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import Base64Bytes, BaseModel, Field

from bus_core.cache.files import digest
from bus_core.data.discovery.pairing import pair_files
from bus_core.data.images.reading import IMAGE_SUFFIXES, decode, middle_of
from bus_core.data.listed import Status
from bus_core.data.masks.lesion import UnusableMask
from bus_core.data.masks.reading import read_lesion
from bus_core.data.masks.volumes import is_volume
from bus_core.errors import BusError
from bus_core.model.inference.reading import region_of
from bus_core.model.predictor import Predictor
from bus_core.reporting.pages.pictures import LARGE, overlay, picture, thumbnail
from bus_core.utils.machine import HOST, listen
from bus_core.utils.pages import fill, templates_with
from bus_core.utils.safe_csv import write_csv
from ml_project.app.guard import MAX_MEGABYTES, TOO_LARGE, guard, refusal
from ml_project.app.worklist import Item, Worklist, verdict_of

FOLDER = Path(__file__).parent
TEMPLATES = templates_with(FOLDER)
THUMBNAIL = 112
OTHER_MODEL = "The app now runs another model than this page shows. Load the page again, and give it the scans anew."


class Upload(BaseModel):
    scan: Base64Bytes
    masks: list[Base64Bytes] = []
    box: tuple[int, int, int, int] | None = None
    frame: int | None = Field(None, ge=0)
    """The frame of a clip on which the box was drawn."""
    columns: dict[str, str] = {}


def create_app(model: Predictor) -> FastAPI:
    fingerprint = digest(model.name, model.version, model.manifest.model_dump_json())

    def same_model(x_model: Annotated[str, Header()] = fingerprint) -> None:
        """A page stays open while the app is started again, perhaps with another model."""
        if x_model != fingerprint:
            raise HTTPException(409, OTHER_MODEL)

    app = FastAPI(openapi_url=None, dependencies=[Depends(same_model)])
    app.middleware("http")(guard)

    @app.exception_handler(BusError)
    def explain(_: Request, error: BusError) -> Response:
        return refusal(str(error), 400)

    @app.exception_handler(RequestValidationError)
    def reject(_: Request, error: RequestValidationError) -> Response:
        return refusal(f"The request is not valid: {error.errors()[0]['msg']}.", 422)

    @app.get("/")
    def page() -> Response:
        setup = {"model": fingerprint, "maxBytes": MAX_MEGABYTES * 1_000_000, "tooLarge": TOO_LARGE}
        setup |= {"needsMask": model.encoder.needs_mask, "needsValues": bool(model.encoder.columns)}
        return HTMLResponse(fill(TEMPLATES.get_template("app.html"), model=model, setup=setup))

    @app.get("/{name}.js")
    def script(name: Literal["app", "box", "files", "scans"]) -> Response:
        return FileResponse(FOLDER / f"{name}.js", media_type="text/javascript")

    app.post("/pair")(pair)

    @app.post("/score")
    def score(upload: Upload) -> dict[str, Any]:
        return _score(model, upload)

    @app.post("/worklist")
    def worklist(items: list[Item]) -> dict[str, Any]:
        """The HTML of the count, of the list, and of each scan's answer."""
        listed, parts = Worklist(model, items), _macros("worklist.html", verdict_of=verdict_of)
        texts = {item.id: parts.text(item, listed.lesion_of[item.id]) for item in items}
        return {"count": parts.count(listed), "list": parts.patients(listed), "texts": texts}

    @app.post("/download/{name}")
    def download(name: Literal["scores", "corrections"], items: list[Item]) -> str:
        listed, stream = Worklist(model, items), io.StringIO()
        write_csv(listed.scores() if name == "scores" else listed.corrections(), stream)
        return stream.getvalue()

    return app


def pair(paths: list[str]) -> list[dict[str, Any]]:
    """Tell scans from masks by their paths, as in a study's folder.

    For each file that is no scan's mask, it gives its `index`, those of its `masks`, and any `reason` not to score it.
    """
    files = list(map(_stand_in, paths))
    found = {listed.file: listed for listed in pair_files(set(files), Path())}
    # Of two files with one path, nobody can say which is meant.
    counts = Counter(files)
    unique = {file: index for index, file in enumerate(files) if counts[file] == 1}
    masks = {i: [unique[m] for m in found[file].masks if m in unique] for file, i in unique.items() if file in found}
    paired = {mask for own in masks.values() for mask in own}
    statuses = [found[file].status if file in found else Status.LONE_MASK for file in files]
    return [
        {"index": index, "masks": masks.get(index, []), "reason": "" if status == Status.OK else status}
        for index, status in enumerate(statuses)
        if index not in paired
    ]


def _stand_in(path: str) -> Path:
    """A path whose suffix tells what it is, so that the pairing opens no file of that name on this machine."""
    if path.lower().endswith(".json"):
        return Path(f"{path[:-5]}.seg.nrrd")
    return file if (file := Path(path)).suffix.lower() in IMAGE_SUFFIXES or is_volume(file) else Path(f"{path}.dcm")


def _score(model: Predictor, upload: Upload) -> dict[str, Any]:
    """A scan's picture, with its answer or with the reason why it has none."""
    prediction, error, mask = None, "", None
    try:
        prediction = model.predict(
            upload.scan, upload.masks, upload.box, upload.columns, explain=True, frame=upload.frame
        )
    except BusError as fault:
        error = str(fault)
    frame = decode(upload.scan, prediction.frame if prediction else upload.frame)
    pixels = frame.pixels()
    try:
        if upload.masks and frame.index == middle_of(frame.frames):  # A clip's mask belongs to that frame.
            mask = read_lesion(upload.masks, upload.scan, frame).mask
    except UnusableMask as fault:
        prediction = prediction and prediction.with_remark(str(fault))
    shown = picture(pixels, LARGE, mask, prediction.lesion if prediction else None)
    parts, layer = _macros("scan.html"), overlay(prediction.class_map if prediction else None)
    caption = parts.map_caption(prediction.mapped_class, model.classes) if prediction and layer else ""
    return {
        "answer": prediction and prediction.state(),
        "error": error,
        "seen": model.has_seen(pixels, near=False),
        "picture": parts.scan(shown, "The scan", layer) + caption,
        "thumbnail": thumbnail(pixels, THUMBNAIL),
        "region": region_of(frame),
        "frame": frame.index if frame.frames > 1 else None,
    }


def _macros(template: str, **names: object) -> Any:
    return TEMPLATES.get_template(template).make_module(names)


def serve(model: Predictor, port: int) -> None:
    """Answer on this machine until Ctrl-C."""
    server = uvicorn.Server(uvicorn.Config(create_app(model), log_level="warning", timeout_graceful_shutdown=2))
    with listen(port) as listener, suppress(KeyboardInterrupt):
        print(f"Open http://{HOST}:{listener.getsockname()[1]} in a browser. Ctrl-C stops the app.", flush=True)
        server.run([listener])
