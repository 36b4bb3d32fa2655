"""The app's routes. The server keeps nothing: each page holds its own files and answers, and sends them as needed."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import Base64Bytes, BaseModel

from bus_core.cache.files import digest
from bus_core.data.images.reading import read_image
from bus_core.data.masks.reading import read_mask
from bus_core.errors import BusError
from bus_core.model.inference.prediction import Prediction, Result
from bus_core.model.predictor import Predictor
from bus_core.reporting.pages.pictures import LARGE, picture
from bus_core.utils.machine import HOST, listen
from bus_core.utils.pages import fill, templates_with
from bus_core.utils.safe_csv import write_csv
from ml_project.app.guard import MAX_MEGABYTES, TOO_LARGE, guard, refusal

FOLDER = Path(__file__).parent
TEMPLATES = templates_with(FOLDER)
MACROS = ("scan", "answer", "parts")
OTHER_MODEL = "The app now runs another model than this page shows. Load the page again, and give it the scans anew."


class Upload(BaseModel):
    scan: Base64Bytes
    mask: Base64Bytes | None = None
    box: tuple[int, int, int, int] | None = None
    columns: dict[str, str] = {}


class UploadRow(BaseModel):
    file: str
    lesion: str = ""
    box: str = ""
    answer: dict[str, Any] | None = None
    error: str = ""


def create_app(model: Predictor) -> FastAPI:
    fingerprint = digest(model.name, model.version, model.manifest.model_dump_json())

    def same_model(x_model: Annotated[str, Header()] = fingerprint) -> None:
        """A page stays open while the app is started again, perhaps with another model."""
        if x_model != fingerprint:
            raise BusError(OTHER_MODEL)

    app = FastAPI(openapi_url=None, dependencies=[Depends(same_model)])
    app.middleware("http")(guard)
    macros: dict[str, Any] = {name: TEMPLATES.get_template(f"{name}.html").module for name in MACROS}

    @app.exception_handler(BusError)
    def explain(_: Request, error: BusError) -> Response:
        return refusal(str(error), 400)

    @app.exception_handler(RequestValidationError)
    def reject(_: Request, error: RequestValidationError) -> Response:
        return refusal(f"The request is not valid: {error.errors()[0]['msg']}.", 422)

    @app.get("/")
    def page() -> Response:
        limit = {"bytes": MAX_MEGABYTES * 1_000_000, "message": TOO_LARGE}
        return HTMLResponse(fill(TEMPLATES.get_template("app.html"), model=model, limit=limit, fingerprint=fingerprint))

    @app.get("/app.js")
    def script() -> Response:
        return FileResponse(FOLDER / "app.js", media_type="text/javascript")

    @app.post("/score")
    def score(upload: Upload) -> dict[str, Any]:
        """The answer for one scan, and the HTML of its picture and its text."""
        pixels = read_image(upload.scan)
        prediction = model.predict(upload.scan, upload.mask, upload.box, upload.columns)
        given = read_mask([upload.mask], upload.scan) if upload.mask and model.encoder.needs_mask else None
        return {
            "answer": prediction.state(),
            "region": prediction.region,
            "picture": macros["scan"].scan(picture(pixels, LARGE, given, prediction.lesion), "The scan"),
            "text": macros["answer"].answer(prediction, model.has_seen(pixels, near=False)),
        }

    @app.post("/summary")
    def summary(rows: list[UploadRow]) -> dict[str, str]:
        """The HTML of one answer for each lesion, and the table of all scans as CSV."""
        results = [_result(model, row) for row in rows]
        views: dict[str, list[Prediction]] = {}
        for row, result in zip(rows, results, strict=True):
            if row.lesion and isinstance(result, Prediction):
                views.setdefault(row.lesion, []).append(result)
        lesions = {name: _combined(model, own) for name, own in sorted(views.items())}
        scored = {name: result for name, result in lesions.items() if isinstance(result, Prediction)}

        table, stream = model.table(results), io.StringIO()
        table.insert(0, "file", [row.file for row in rows])
        table["box"], table["lesion"] = [row.box for row in rows], [row.lesion for row in rows]
        for column in ("probability", "decision"):
            table[f"lesion_{column}"] = table["lesion"].map({name: getattr(p, column) for name, p in scored.items()})
        table["lesion_error"] = table["lesion"].map({name: str(lesions[name]) for name in lesions.keys() - scored})
        write_csv(table.assign(simulated=True) if model.manifest.simulated else table, stream)
        return {"lesions": macros["parts"].lesions(lesions, rows), "csv": stream.getvalue()}

    return app


def _result(model: Predictor, row: UploadRow) -> Result:
    if not row.answer:
        return BusError(row.error)
    return Prediction.from_state(row.answer)


def _combined(model: Predictor, views: list[Prediction]) -> Result:
    try:
        return model.combine(views)
    except BusError as error:
        return error


def serve(model: Predictor, port: int) -> None:
    """Answer on this machine until Ctrl-C."""
    server = uvicorn.Server(uvicorn.Config(create_app(model), log_level="warning", timeout_graceful_shutdown=2))
    with listen(port) as listener, suppress(KeyboardInterrupt):
        print(f"Open http://{HOST}:{listener.getsockname()[1]} in a browser. Ctrl-C stops the app.", flush=True)
        server.run([listener])
