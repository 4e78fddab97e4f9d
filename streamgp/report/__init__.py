"""Checks of a model on a record: as numbers, as plots on Matplotlib axes, and as one page."""

from streamgp.report.anatomy import (
    plot_evidence,
    plot_filter,
    plot_nonlinearity,
    plot_sensitivity,
    plot_steady_state,
)
from streamgp.report.assessment import Assessment
from streamgp.report.page import to_html
from streamgp.report.relevance import plot_relevance, relevance_history
from streamgp.report.responses import plot_magnitude, plot_phase, plot_step
from streamgp.report.validation import (
    plot_autocorrelation,
    plot_dependence,
    plot_detail,
    plot_error,
    plot_input,
    plot_region,
    plot_simulation,
    plot_spectrum,
)
from streamgp.report.verdict import verdict

__all__ = [
    "Assessment",
    "plot_autocorrelation",
    "plot_dependence",
    "plot_detail",
    "plot_error",
    "plot_evidence",
    "plot_filter",
    "plot_input",
    "plot_magnitude",
    "plot_nonlinearity",
    "plot_phase",
    "plot_region",
    "plot_relevance",
    "plot_sensitivity",
    "plot_simulation",
    "plot_spectrum",
    "plot_steady_state",
    "plot_step",
    "relevance_history",
    "to_html",
    "verdict",
]
