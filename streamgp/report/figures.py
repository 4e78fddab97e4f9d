"""A panel as a figure of the page."""

import io
import re
from html import escape

from streamgp.optional import require
from streamgp.report.panels import Panel

_WIDTHS = {"wide": 10.0, "half": 4.9, "third": 3.3}  # inches


def figure_html(panel: Panel) -> str:
    # Fixed margins, in inches: a layout engine would take longer than the drawing.
    width, height = _WIDTHS[panel.width], panel.height
    figure = require("matplotlib.figure", "the report").Figure((width, height))
    left = 0.72 if panel.width == "third" else 0.85
    figure.subplots_adjust(left / width, 0.45 / height, 1 - 0.2 / width, 1 - 0.35 / height)
    axis = figure.add_subplot()
    axis.locator_params(nbins=6)
    panel.plot(axis)
    if legend := axis.get_legend():
        tall = legend.get_window_extent().height / figure.dpi + 0.05
        figure.subplots_adjust(top=1 - max(tall, 0.35) / height)
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    svg = text.getvalue().partition("<svg")[2]
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # they would repeat from figure to figure
    title = escape(panel.title)
    return (
        f'<figure class="{panel.width}"><figcaption><b>{title}</b>'
        f'<span>{escape(panel.caption)}</span></figcaption><div class="scroll">'
        f'<svg role="img" aria-label="{title}"{svg}</div></figure>'
    )
