# TEMPORARY: this belongs in request.py.
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from bus_core.config import DataOptions
from bus_core.utils.folders import expanded


class PredictOptions(DataOptions):
    masks: list[Path] = Field([])
    box: str | list[float] = ""
    values: dict[str, Any] = Field({})
    together: bool = False
    save_masks: Path | None = None
    page: Path | None = None
    show_training: bool = False
    device: str = ""

    @field_validator("page")
    @classmethod
    def _html(cls, page: Path | None) -> Path | None:
        if page and page.suffix.lower() not in (".html", ".htm"):
            raise ValueError("give the name of the page to write, such as page.html")
        return page and expanded(page)
