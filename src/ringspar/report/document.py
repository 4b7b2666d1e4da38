"""Renders a template that extends layout.html as one HTML file, with Plotly and every asset."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs
from plotly.utils import PlotlyJSONEncoder

from ringspar.core.score_text import format_number, format_percent, format_players
from ringspar.errors import RingsparError
from ringspar.report import style

ASSETS = Path(__file__).parent / "assets"
_SCRIPT_NAMES = "color_scheme.js", "tables.js", "figures.js"

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.policies["json.dumps_kwargs"] = {"cls": PlotlyJSONEncoder, "separators": (",", ":")}
_MACROS = vars(TEMPLATES.get_template("macros.html").module)
TEMPLATES.globals |= {name: _MACROS[name] for name in ("plot", "tile")}
TEMPLATES.filters |= {
    "percent": format_percent,
    "number": format_number,
    "players": format_players,
    "grouped": "{:,}".format,
}


def render_document(
    template: jinja2.Template,
    context: Mapping[str, Any],
    stylesheets: Iterable[str] = (),
    scripts: Iterable[str] = (),
) -> bytes:
    """`stylesheets` and `scripts` are source texts, each inlined once."""
    own_scripts = (read_asset(ASSETS / name) for name in _SCRIPT_NAMES)
    scripts = dict.fromkeys([get_plotlyjs(), *own_scripts, *scripts])
    page = template.render(
        context,
        now=datetime.now(UTC),
        theme=style.THEME,
        stylesheets=dict.fromkeys(stylesheets),
        scripts=scripts,
        script_hashes=format_script_hashes(scripts),
    )
    return page.encode(errors="replace")  # a simulator's error may contain a lone surrogate


def format_script_hashes(scripts: Iterable[str]) -> str:
    """The sources of a Content-Security-Policy that allows these inline scripts."""
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in scripts)
    return " ".join(f"'sha256-{digest.decode()}'" for digest in digests)


def read_asset(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if any(tag in text.lower() for tag in ("</script", "</style", "<!--")):
        raise RingsparError(
            f"{path.name} is inlined, so it must not contain </script, </style or <!--"
        )
    return text
