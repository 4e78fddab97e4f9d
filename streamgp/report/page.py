"""An assessment as one HTML page that needs no other file, script or network."""

import warnings
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files

import numpy as np

from streamgp import __version__
from streamgp.compiled import single_threaded_blas
from streamgp.optional import require
from streamgp.report import panels
from streamgp.report.assessment import Assessment
from streamgp.report.figures import figure_html
from streamgp.report.findings import Finding, findings
from streamgp.report.verdict import verdict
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
_MOST_PATHS = 12  # that get plots
_ABOUT_MODEL = (
    "Nothing here is needed to use the model. It is an average of a few smaller ones, weighted by "
    "how well each simulated data that it had not seen. A lag GP predicts from recent samples, "
    "through straight lines and learned curves. A state-space model keeps a few inner states."
)
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def to_html(
    assessment: Assessment, title: str = "Model report", sources: Mapping[str, str] | None = None
) -> str:
    """The page. `sources` are further rows of its provenance, such as the files that were read."""
    styles = require("matplotlib.style", "the report")
    outputs = list(enumerate(assessment.columns.outputs))
    with styles.context(["default", _STYLE]), single_threaded_blas(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws those
        parts = {
            "The record": _record(assessment),
            "Response": _response(assessment),
            "Provenance": _provenance(assessment, sources or {}),
        }
        sections = [_section(heading, body) for heading, body in parts.items() if body]
        sections += [_checks(assessment, o) for o, _ in outputs]
        sections.append(_section("Inside the model", _internals(assessment)))
    links = [(_anchor(heading), heading) for heading, body in parts.items() if body]
    links += [(f"output-{o}", f"Checks of {name}") for o, name in outputs]
    links.append((_anchor("Inside the model"), "Inside the model"))
    nav = " ".join(f'<a href="#{anchor}">{escape(text)}</a>' for anchor, text in links)
    body = "\n".join(sections)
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
{_verdict(assessment)}
<nav>{nav}</nav>
{body}
</main></body>
</html>
"""


def _section(heading: str, body: str) -> str:
    return f'<section><h2 id="{_anchor(heading)}">{heading}</h2>\n{body}</section>'


def _anchor(heading: str) -> str:
    return heading.lower().replace(" ", "-")


def _verdict(assessment: Assessment) -> str:
    level, heading, meaning, reasons = verdict(assessment)
    listed = _listed(reasons, assessment)
    return (
        f'<section class="verdict is-{level}"><h2>{heading}</h2><p>{meaning}</p>{listed}</section>'
    )


def _listed(found: Iterable[Finding], assessment: Assessment) -> str:
    """A check that passes on training data gets no tick."""
    passed = "unproven" if assessment.is_training_data else "good"
    items = (
        f'<li class="{passed if good else "doubt"}">{escape(text)}</li>' for good, text in found
    )
    return f'<ul class="findings">{"".join(items)}</ul>'


def _plots(shown: Iterable[panels.Panel]) -> str:
    figures = "\n".join(map(figure_html, shown))
    return f'<div class="plots">{figures}</div>'


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _record(assessment: Assessment) -> str:
    columns, period = assessment.columns, assessment.sample_time
    text = f"{', '.join(columns.inputs) or 'No input'} → {', '.join(columns.outputs)}. "
    text += f"{len(assessment.y):,} samples" + (f", {period:.4g} s apart" if period else "")
    if gaps := int(np.isnan(assessment.record).any(axis=1).sum()):
        text += f", {gaps:,} with a missing value"
    text += f". The first {assessment.init} start the free run and are not scored."
    if len(columns.inputs) > panels.MOST_INPUTS:
        text += f" The first {panels.MOST_INPUTS} inputs are drawn."
    return _note(text) + _plots(panels.of_record(assessment))


def _response(assessment: Assessment) -> str:
    if (response := assessment.response) is None:
        return (
            "" if assessment.u is None else _note("There is no steady state at the inputs' means.")
        )
    paths, q = list(np.ndindex(response.gain.shape)), len(response.outputs)
    # The most effect first: an input's usual swing, in those of the output.
    effects = np.abs(response.gain) * assessment.spread[q:] / assessment.spread[:q, None]
    drawn = sorted(paths, key=lambda path: -effects[path])[:_MOST_PATHS]
    text = f"To small changes at {response.place()}, from the training data, with 95% intervals."
    parts = [_note(text + f" The {_MOST_PATHS} strongest are drawn." * (len(paths) > _MOST_PATHS))]
    for o, i in paths:
        parts.append(f"<h3>{escape(response.inputs[i])} → {escape(response.outputs[o])}</h3>")
        sentence = response.sentence(o, i)
        parts.append(f"<p>{escape(sentence[0].upper() + sentence[1:])}</p>")
        parts += [_note(f"Note: {remark}.") for remark in response.remarks(o, i)]
        parts += [_plots(panels.of_path(response, o, i))] if (o, i) in drawn else []
    return "\n".join(parts)


def _provenance(assessment: Assessment, sources: Mapping[str, str]) -> str:
    seen = f"yes, {assessment.training_share:.0%} of it" if assessment.is_training_data else "no"
    if (kept := assessment.retained_share) < 1:
        seen += f", as far as the {kept:.0%} of the training samples that the model keeps can show"
    rows = {"Model SHA-256": assessment.model_hash, **sources}
    rows |= {
        "Learned from": f"{assessment.n_learned:,} samples",
        "Record is training data": seen,
        "Written by": f"streamgp {__version__}",
    }
    listed = "".join(f"<dt>{escape(key)}</dt><dd>{escape(text)}</dd>" for key, text in rows.items())
    blanks = "".join(f"<span>{label}</span>" for label in ("Checked by", "Date", "Signature"))
    return f'<dl>{listed}</dl><div class="signing">{blanks}</div>'


def _checks(assessment: Assessment, o: int) -> str:
    name = assessment.columns.outputs[o]
    parts = [
        f'<section id="output-{o}"><h2>{escape(with_unit(name, assessment.units.get(name)))}</h2>',
        _listed(findings(assessment, o), assessment),
        _table(assessment, o),
        _note(_about_scores(assessment, o)),
        _plots(panels.of_errors(assessment, o)),
    ]
    return "\n".join([*parts, "</section>"])


def _internals(assessment: Assessment) -> str:
    parts = [_note(_ABOUT_MODEL)]
    for o, name in enumerate(assessment.columns.outputs):
        parts += [f"<h3>{escape(name)}</h3>", _plots(panels.of_internals(assessment, o))]
    return "\n".join([*parts, f"<h3>Summary</h3><pre>{escape(assessment.summary)}</pre>"])


def _table(assessment: Assessment, o: int) -> str:
    def cell(value: float, form: str) -> str:
        return f"<td>{'–' if np.isnan(value) else form.format(value)}</td>"

    rows, forms = [], ("{:,}", "{:.3g}", "{:.4g}", "{:.4g}", "{:.2f}%")
    for (who, kind), run in sorted(assessment.runs.items(), key=lambda item: item[0][1]):
        if run.diverged is None:
            cells = "".join(map(cell, (each[o] for each in assessment.indices[who, kind]), forms))
        else:
            where = f" at sample {run.diverged:,}" * (who == "model")
            cells = f'<td colspan="5">diverges{where}</td>'
        rows.append(f'<tr class="{who}"><th scope="row">{who.title()}, {kind}</th>{cells}</tr>')
    labels = ("Prediction", "Samples", "Mean error", "Std of error", "RMS error", "Fit")
    head = "".join(f'<th scope="col">{label}</th>' for label in labels)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<div class="scroll">{table}</div>'


def _about_scores(assessment: Assessment, o: int) -> str:
    text = "Errors are measured minus predicted. A fit of 100% is perfect; the mean alone gives 0%."
    if not assessment.linear:
        return text + " There are too few complete training samples to fit a linear model."
    return f"{text} The linear model is {assessment.linear[o]}."
