"""HTML pages that are one file each and open offline."""

import base64
from pathlib import Path

import jinja2

from bus_core import __version__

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


def data_uri(content: bytes, kind: str = "png") -> str:
    """The `src` of an `<img>` that holds its picture, from the bytes of a `png` or `jpeg` file."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
