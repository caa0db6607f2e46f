"""HTML pages that need no other file. The templates escape all text, and no page may reach another host."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from tfnoise.storage.outputs import output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfnoise", "assets/pages"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters |= {"percent": "{:.1%}".format, "grouped": "{:,}".format}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_DPI = 160  # sharp on dense screens


class Page(NamedTuple):
    html: str
    policy: str  # its Content-Security-Policy


def write_page(path: Path, template: str, **content: Any) -> None:
    with output(path) as stage:
        stage.write_text(_TEMPLATES.get_template(template).render(content), encoding="utf-8")


def scripted_page(name: str, scripts: Sequence[str], is_served: bool, **content: Any) -> Page:
    """From the folder of that name. Only its own script and style can run, whatever the content holds."""
    folder = files("tfnoise") / "assets" / "pages" / name
    style = (folder / "style.css").read_text("utf-8")
    script = "\n".join(['"use strict";', *((folder / f"{one}.js").read_text("utf-8") for one in scripts)])
    reach = "img-src 'self' data:; connect-src 'self'" if is_served else "img-src data:"
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; {reach}; "
        "base-uri 'none'; form-action 'none'"
    )
    template = _TEMPLATES.get_template(f"{name}/page.html")
    return Page(template.render(content, style=style, script=script, policy=policy, is_served=is_served), policy)


def image_address(image: Figure | bytes, kind: str = "png") -> str:
    if not isinstance(image, bytes):
        from tfnoise.reporting import figures  # Matplotlib is slow to import

        image = figures.rendered(image, _DPI)
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
