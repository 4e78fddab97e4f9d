"""An assessment as one HTML page that needs no other file, script or network."""

import io
import re
import warnings
from html import escape
from importlib.resources import files

import numpy as np

from streamgp import __version__
from streamgp.compiled import single_threaded_blas
from streamgp.optional import require
from streamgp.report.assessment import Assessment
from streamgp.report.findings import findings
from streamgp.report.panels import Panel, chapters
from streamgp.signals.units import with_unit

_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the browser's fonts
    "svg.hashsalt": "streamgp",  # the same page every time
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.6",
    "axes.formatter.limits": (-5, 7),
    "axes.formatter.offset_threshold": 6,
    "xtick.color": "0.35",
    "ytick.color": "0.35",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def to_html(assessment: Assessment, title: str = "Model report") -> str:
    """The page: for each output its findings, its scores and every plot."""
    styles = require("matplotlib.style", "the report")
    names = assessment.columns.outputs
    with styles.context(["default", _STYLE]), single_threaded_blas(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws those
        sections = "\n".join(_section(assessment, o) for o in range(len(names)))
    links = " ".join(f'<a href="#output-{o}">{escape(name)}</a>' for o, name in enumerate(names))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{(files("streamgp.report") / "page.css").read_text(encoding="utf-8")}</style>
</head>
<body><main>
<h1>{escape(title)}</h1>
<p>{escape(_about_record(assessment))}</p>
{f"<nav>{links}</nav>" * (len(names) > 1)}
{sections}
<section><h2>The model</h2><pre>{escape(assessment.summary)}</pre></section>
<p class="note">Written by streamgp {__version__}.</p>
</main></body>
</html>
"""


def _about_record(assessment: Assessment) -> str:
    columns, period = assessment.columns, assessment.sample_time
    text = f"{', '.join(columns.inputs) or 'No input'} → {', '.join(columns.outputs)}. "
    text += f"{len(assessment.y):,} samples" + (f", {period:.4g} s apart" if period else "")
    if gaps := int(np.isnan(assessment.record).any(axis=1).sum()):
        text += f", {gaps:,} with a missing value"
    return text + f". The first {assessment.init} start the free run and are not scored."


def _section(assessment: Assessment, o: int) -> str:
    name = assessment.columns.outputs[o]
    title = escape(with_unit(name, assessment.units.get(name)))
    parts = [f'<section id="output-{o}"><h2>{title}</h2>']
    parts.append('<ul class="findings">')
    for good, text in findings(assessment, o):
        parts.append(f'<li class="{"good" if good else "doubt"}">{escape(text)}</li>')
    parts += ["</ul>", _table(assessment, o), f'<p class="note">{_about_scores(assessment)}</p>']
    for heading, panels in chapters(assessment, o).items():
        figures = "\n".join(_figure(panel, assessment, o) for panel in panels)
        parts.append(f'<h3>{heading}</h3><div class="plots">{figures}</div>')
    return "\n".join([*parts, "</section>"])


def _table(assessment: Assessment, o: int) -> str:
    def cell(value: float, form: str) -> str:
        return f"<td>{'–' if np.isnan(value) else form.format(value)}</td>"

    rows, forms = [], ("{:,}", "{:.3g}", "{:.4g}", "{:.4g}", "{:.2f}%")
    for (who, kind), run in sorted(assessment.runs.items(), key=lambda item: item[0][1]):
        if run.diverged is None:
            cells = "".join(map(cell, (each[o] for each in assessment.indices[who, kind]), forms))
        else:
            cells = f'<td colspan="5">diverges at sample {run.diverged:,}</td>'
        rows.append(f'<tr class="{who}"><th scope="row">{who.title()}, {kind}</th>{cells}</tr>')
    labels = ("Prediction", "Samples", "Mean error", "Std of error", "RMS error", "Fit")
    head = "".join(f'<th scope="col">{label}</th>' for label in labels)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<div class="scroll">{table}</div>'


def _about_scores(assessment: Assessment) -> str:
    text = "Errors are measured minus predicted. A fit of 100% is perfect; the mean alone gives 0%."
    if assessment.linear is None:
        return text + " The record has too few complete samples to fit a linear model."
    orders = assessment.linear.orders
    text += f" The linear model is ARX with outputs to lag {orders.output_lags}"
    text += f" and inputs to lag {orders.input_lags}" * (assessment.u is not None)
    return (
        text + ", fitted to this very record, which favours it" * assessment.linear_saw_record + "."
    )


def _figure(panel: Panel, assessment: Assessment, o: int) -> str:
    # Fixed margins, in inches: a layout engine would take longer than the drawing.
    width, height = 10.0 if panel.wide else 4.9, panel.height
    figure = require("matplotlib.figure", "the report").Figure((width, height))
    figure.subplots_adjust(0.85 / width, 0.45 / height, 1 - 0.2 / width, 1 - 0.35 / height)
    axis = figure.add_subplot()
    axis.locator_params(nbins=6)
    panel.plot(axis, assessment, o)
    if legend := axis.get_legend():
        tall = legend.get_window_extent().height / figure.dpi + 0.05
        figure.subplots_adjust(top=1 - max(tall, 0.35) / height)
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    svg = text.getvalue().partition("<svg")[2]
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # they would repeat from figure to figure
    return (
        f"<figure{' class=wide' * panel.wide}><figcaption><b>{panel.title}</b>"
        f'<span>{panel.caption}</span></figcaption><div class="scroll">'
        f'<svg role="img" aria-label="{panel.title}"{svg}</div></figure>'
    )
