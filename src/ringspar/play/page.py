"""Renders the pages, with every asset inlined."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ringspar.play.session import Session
from ringspar.report.document import TEMPLATES, format_script_hashes, read_asset

ASSETS = Path(__file__).parent / "assets"


def render_page(
    title: str,
    template: Path,
    context: Mapping[str, Any],
    stylesheets: Iterable[Path],
    scripts: Iterable[Path],
) -> str:
    """`template` is Jinja, for the content of the body."""
    sources = list(map(read_asset, scripts))
    return _render_template(
        ASSETS / "layout.html",
        title=title,
        body=_render_template(template, **context),
        stylesheets=map(read_asset, stylesheets),
        scripts=sources,
        script_hashes=format_script_hashes(sources),
    )


def render_play_page(session: Session, title: str) -> str:
    view = session.view
    context = {"title": title, "view": view, "menu": session.menu}
    stylesheets = *view.stylesheets, ASSETS / "play.css"
    scripts = *view.scripts, ASSETS / "connection.js", ASSETS / "play.js"
    return render_page(title, ASSETS / "play.html", context, stylesheets, scripts)


def _render_template(path: Path, /, **context: Any) -> str:
    return TEMPLATES.from_string(path.read_text(encoding="utf-8")).render(context)
