"""Time Jacobians, linearize, the stepper, the exported C and the report.

    STREAMGP_DATA=folder python scripts/benchmark_control.py

The peers get the same model, exported to CasADi: CasADi differentiates it, steps it and generates
C from it, and python-control trims and linearises it. Each result is checked against its peer's.
Needs casadi, control, matplotlib and a C compiler.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import casadi
import control
import numpy as np
from scipy.io import loadmat
from scipy.signal import lfilter
from timing import fastest

import streamgp
from streamgp.export import to_c, to_casadi
from streamgp.report import Assessment, to_html

OUR_LOOP = """
void run(const double *u, double *y, int n) {
    model_state state;
    model_reset(&state, u, 0);
    for (int t = 0; t < n; t++) model_step(&state, u + t, 0, y + t);
}
"""
CASADI_LOOP = """
void run(const double *u, double *y, int n) {
    static double x[2][%d] = {{%s}}, work[%d];
    for (int t = 0; t < n; t++) {
        const double *given[] = {x[t %% 2], u + t};
        double *results[] = {x[1 - t %% 2], y + t};
        model(given, results, 0, work, 0);
    }
}
"""


def compare(task, ours, count, peers):
    mine = 1e6 * fastest(ours) / count
    for name, peer in peers.items():
        theirs = 1e6 * fastest(peer, 3) / count
        print(f"  {task:<22}{mine:9.3f} µs  {name:<22}{theirs:10.3f} µs {theirs / mine:7.1f}x")


def time_jacobians(model, step, u, y):
    x, v = casadi.SX.sym("x", step.size1_in("x")), casadi.SX.sym("u")
    gradient = casadi.densify(casadi.gradient(step(x, v)[1], casadi.vertcat(v, x)))
    lags = x.numel() // 2
    count = len(u) - lags
    states = np.lib.stride_tricks.sliding_window_view(np.c_[y, u], lags, axis=0)[:-1, :, ::-1]
    states = np.ascontiguousarray(states.transpose(0, 2, 1)).reshape(count, -1)
    mapped = casadi.Function("gradient", [x, v], [gradient], {"cse": True}).map(count)
    buffer, peer = mapped.buffer()  # CasADi's call with no conversion of arrays
    theirs, inputs = np.empty((count, 1 + 2 * lags)), u[lags:].copy()
    buffer.set_arg(0, memoryview(states)), buffer.set_arg(1, memoryview(inputs))
    buffer.set_res(0, memoryview(theirs))
    compare("Jacobians, a sample", lambda: model.jacobians(u, y), count, {"CasADi, mapped": peer})
    np.testing.assert_allclose(model.jacobians(u, y).u[lags:, 0, 0], theirs[:, ::2], atol=1e-6)


def time_linearize(model, step, level):
    started = time.perf_counter()
    size, y = step.size1_in("x"), casadi.SX.sym("y")
    x, v = casadi.SX.sym("x", size), casadi.SX.sym("u")
    still = step(casadi.repmat(casadi.vertcat(y, v), size // 2), v)[1] - y
    trim = casadi.rootfinder("trim", "newton", {"x": y, "p": v, "g": casadi.cse(still)})
    parts = [casadi.jacobian(result, by) for result in step(x, v) for by in (x, v)]
    matrices = casadi.Function("matrices", [x, v], parts, {"cse": True})

    preparation = time.perf_counter() - started

    def by_casadi():
        state = np.tile([float(trim(0.0, level)), level], size // 2)
        return control.ss(*(each.full() for each in matrices(state, level)), True)

    update, output = (lambda t, x, u, _, i=i: step(x, u)[i].full().ravel() for i in (0, 1))
    plant = control.nlsys(update, output, states=size, inputs=1, outputs=1, dt=True)

    def by_control():
        start = np.tile([0.0, level], size // 2)
        return plant.linearize(control.find_operating_point(plant, start, [level]))

    peers = {"CasADi, prepared": by_casadi, "python-control": by_control}
    compare("linearize, a call", lambda: model.linearize(level), 1, peers)
    print(f"  {'':<36}CasADi's preparation  {1e6 * preparation:10.0f} µs, once a model")
    ours = model.linearize(level)
    gain = control.ss(ours.A, ours.B, ours.C, ours.D, True).dcgain()
    np.testing.assert_allclose(by_casadi().dcgain(), gain, rtol=1e-4)


def time_stepper(model, step, u):
    values, start = u.tolist(), model.stepper()
    x, x_next, now, out = start.state, start.state, np.zeros(1), np.zeros(1)
    buffer, evaluate = step.buffer()
    buffer.set_arg(0, memoryview(x)), buffer.set_arg(1, memoryview(now))
    buffer.set_res(0, memoryview(x_next)), buffer.set_res(1, memoryview(out))

    def ours():
        stepper = start.copy()
        for value in values:
            y = stepper.step(value)
        return y

    def buffered():
        x[:] = start.state
        for now[0] in values:
            evaluate()
            x[:] = x_next
        return out[0]

    def called():
        state = casadi.DM(start.state)
        for value in values:
            state, _ = step(state, value)

    compare("stepper, a sample", ours, len(u), {"CasADi, buffers": buffered, "CasADi": called})
    np.testing.assert_allclose(ours(), buffered(), atol=1e-8)


def time_c(model, step, u, folder):
    generator = casadi.CodeGenerator("peer")
    generator.add(step)
    state = ",".join(map(repr, model.stepper(u[:0], u[:0]).state.tolist()))
    theirs = generator.dump() + CASADI_LOOP % (step.size1_in("x"), state, step.sz_w() + 1)
    runs, results = [], np.zeros((2, len(u)))
    for source, y in zip((to_c(model) + OUR_LOOP, theirs), results, strict=True):
        path = Path(tempfile.mkdtemp(dir=folder)) / "model.c"
        path.write_text(source)
        flags = ["-std=c99", "-O2", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, path, "-o", path.with_suffix(".so"), "-lm"], check=True)
        run = ctypes.CDLL(str(path.with_suffix(".so"))).run
        runs.append(lambda run=run, y=y: run(u.ctypes, y.ctypes, len(u)))
    compare("C at -O2, a sample", runs[0], len(u), {"CasADi's generated C": runs[1]})
    np.testing.assert_allclose(*results[:, -100:], atol=1e-8)


def time_report(model, u, y, folder):
    for count in (2000, 80_000, 1_000_000):
        record = np.resize(u, count), np.resize(y, count)
        seconds = fastest(lambda record=record: to_html(Assessment(model, *record)), 1)
        print(f"  report, {count:>9,} samples {seconds:6.2f} s")
    model.save(folder / "saved.model")
    np.savez(folder / "record.npz", u0=np.resize(u, 80_000), y0=np.resize(y, 80_000))
    command = [sys.executable, "-m", "streamgp", "report", "saved.model", "record.npz"]
    seconds = fastest(
        lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True), 1
    )
    print(f"  streamgp report, 80,000   {seconds:6.2f} s")


def records():
    """A name, and u and y: 100,000 samples to learn from, then some 80,000 to run on."""
    random = np.random.default_rng(0)
    u = random.uniform(-2, 2, 180_000)
    drive = np.tanh(np.roll(u, 1)) + 0.05 * random.standard_normal(len(u))
    yield "small", u, lfilter([1], [1, -0.6, 0.1], drive)
    data = loadmat(Path(os.environ["STREAMGP_DATA"]) / "WienerHammerBenchMark.mat")
    yield "large", *(data[name].ravel()[5200:184_000] for name in ("uBenchMark", "yBenchMark"))


def main(wanted):
    for name, u, y in records():
        if wanted and name not in wanted:
            continue
        model = streamgp.Identifier(budget=639).fit(u[:100_000], y[:100_000])  # one lag GP
        print(f"{name}: {model.summary().splitlines()[1]}")
        step, u, y = to_casadi(model), u[100_000:].copy(), y[100_000:].copy()
        time_jacobians(model, step, u[:10_000], y[:10_000])
        time_linearize(model, step, 0.3)
        time_stepper(model, step, u[:5000])
        with tempfile.TemporaryDirectory() as folder:
            time_c(model, step, u[:20_000], folder)
            time_report(model, u, y, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
