"""Both back ends of the expression language against NumPy."""

import ctypes

import numpy as np
import pytest

from streamgp.export.statements import Body, Tables
from streamgp.export.symbolic import translate
from streamgp.models import expressions
from tests.test_export import compile_c, doubles, needs_cc

RANDOM = np.random.default_rng(0)
X, WIDE, TALL = RANDOM.normal(size=24), RANDOM.normal(size=(2, 23)), RANDOM.normal(size=(9, 3))


def riccati(x, library):
    a, p = x[:9].reshape(3, 3), x[9:18].reshape(3, 3)
    for _ in range(4):  # arrays are used again from round to round
        gain = p @ x[18:21]
        p = 0.1 * a @ (p - gain[:, None] * gain / (3 + gain @ gain)) @ a.T + np.eye(3)
    return p


def long_chain(x, library):
    total = x[:2]
    for k in range(600):
        total = total + k * x[k % 24]
    return total


CASES = {
    "long and short products": lambda x, _: (TALL @ x[:3]) @ TALL[:, :2] + WIDE @ x[1:],
    "two unknown matrices": lambda x, _: x[:18].reshape(2, 9) @ x[6:].reshape(2, 9).T,
    "irregular and reversed takes": lambda x, _: x[[5, 0, 7, 7]] - x[::-1][:4] / x[3],
    "broadcasting": lambda x, _: 1 / (2 - x[:3, None]) * x[3:7] - -x[0] + np.arange(4),
    "functions": lambda x, f: f.sqrt(f.exp(x)) + f.minimum(x, 0.3) * f.maximum(x, x[::-1]),
    "a choice": lambda x, f: f.where(x > 0, x, np.where(X > 0, np.inf, -2.0)) + (x < x[0]),
    "nothing to sum": lambda x, _: np.zeros((2, 0)) @ x[:0] + x[:2],
    "a covariance update": riccati,
    "a long chain": long_chain,
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@needs_cc
@every_case
def test_c(case, tmp_path):
    tables, expected = Tables("t"), case(X, np).ravel()
    body = Body({"y": case(expressions.variable("x", len(X)), expressions)}, tables)
    source = f"#include <math.h>\n{tables}\nvoid f(const double *x, double *y)\n{{\n{body}\n}}\n"
    (tmp_path / "f.c").write_text(source)
    compile_c("-shared", "-fPIC", tmp_path / "f.c", "-o", tmp_path / "f.so")
    found = doubles(np.zeros(len(expected)))
    ctypes.CDLL(str(tmp_path / "f.so")).f(doubles(X), found)
    np.testing.assert_allclose(list(found), expected, rtol=1e-11)


@every_case
def test_casadi(case):
    casadi = pytest.importorskip("casadi")
    x, symbol = expressions.variable("x", len(X)), casadi.SX.sym("x", len(X))
    function = casadi.Function(
        "f", [symbol], translate(casadi, [case(x, expressions)], {x: symbol})
    )
    np.testing.assert_allclose(function(X).full().ravel(), case(X, np).ravel(), rtol=1e-11)


def test_an_expression_cannot_decide_a_branch():
    with pytest.raises(TypeError, match="where"):
        max(expressions.variable("x", 1), 0.0)
