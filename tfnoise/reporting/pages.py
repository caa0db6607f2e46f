"""Self-contained HTML pages. The templates escape all text, and the pages may fetch nothing."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tfnoise.reporting import figures
from tfnoise.storage.outputs import output

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfnoise", "assets/pages"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["percent"] = "{:.1%}".format
_DPI = 160  # sharp on dense screens


def write_page(path: Path, template: str, **content: Any) -> None:
    with output(path) as stage:
        stage.write_text(_TEMPLATES.get_template(template).render(content), encoding="utf-8")


def image_address(image: Figure | bytes, kind: str = "png") -> str:
    encoded = figures.rendered(image, _DPI) if isinstance(image, Figure) else image
    return f"data:image/{kind};base64,{base64.b64encode(encoded).decode()}"
