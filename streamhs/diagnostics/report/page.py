"""The findings as one HTML page, with no script and nothing to fetch."""

import base64
import io
import warnings
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from streamhs.diagnostics.audit import ADVICE
from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.report.figures import draw, plain
from streamhs.diagnostics.report.findings import Findings
from streamhs.diagnostics.report.verdict import key_figures, next_steps, verdict
from streamhs.support.version import __version__

# The browser draws the text, since it has fonts for every script. The salt fixes the element ids.
SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "streamhs", "svg.image_inline": True}


def render(findings: Findings, title: str) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percentage"] = lambda v: "undefined" if v is None else percentage(v)
    environment.filters["digits"] = lambda v: "undefined" if v is None else f"{v:.3g}"
    environment.filters["amount"] = lambda v: f"{v:,.0f}" if v >= 100 else f"{v:.3g}"
    environment.filters["plain"] = plain
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        title=title,
        version=__version__,
        findings=findings,
        verdict=verdict(findings),
        key_figures=key_figures(findings),
        next_steps=next_steps(findings),
        advice=ADVICE,
        images={name: _data_url(figure) for name, figure in draw(findings).items()},
    )


def _data_url(figure: Figure) -> str:
    """As an image, a plot can neither run anything nor restyle the page."""
    svg = io.BytesIO()
    with matplotlib.rc_context(SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
