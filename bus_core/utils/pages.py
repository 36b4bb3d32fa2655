"""HTML pages that are one file each and open offline."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL import Image

from bus_core import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FOLDERS = sorted(Path(__file__).parents[1].glob("*/templates"))
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDERS),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def templates_with(folder: Path) -> jinja2.Environment:
    """Our templates, and those in `folder`."""
    return TEMPLATES.overlay(loader=jinja2.FileSystemLoader([folder, *FOLDERS]))


def fill(template: jinja2.Template, /, **context: object) -> str:
    return template.render({"version": __version__} | context)


def render(template_name: str, path: Path, /, **context: object) -> None:
    """Fill a template of any package's `templates/`; each extends `base.html` with the blocks `title` and `content`."""
    page = fill(TEMPLATES.get_template(template_name), **context)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def data_uri(picture: "Figure | np.ndarray | bytes") -> str:
    """The `src` of an `<img>` for a matplotlib figure, a grey or RGB uint8 array, or the bytes of a PNG."""
    buffer = io.BytesIO()
    if isinstance(picture, bytes):
        buffer.write(picture)
    elif isinstance(picture, np.ndarray):
        Image.fromarray(picture).save(buffer, format="png")
    else:
        picture.savefig(buffer, format="png", dpi=160)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
