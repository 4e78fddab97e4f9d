import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat
from scipy.signal import lfilter

from streamgp import ExactGP
from streamgp.benchmarks import offline
from streamgp.cli.main import main
from tests import naive

# From a dense implementation. By p: θ, J, training RMS and test mean, std and RMS in mV.
REFERENCE = {
    1: ([44.981, 0.22578, 0.15382, 4.078e-8], -363.3654, [16.426, -3.68, 21.353, 21.667]),
    2: ([91.799, 0.19379, 0.14702, 4.2558e-8], -363.7644, [9.413, 1.03, 13.755, 13.793]),
    3: ([131.59, 0.16274, 0.1432, 4.3063e-8], -363.6880, [8.216, 2.00, 13.600, 13.745]),
}


@pytest.fixture(scope="module")
def record_file(data_folder):
    return data_folder / "WienerHammerBenchMark.mat"


@pytest.fixture(scope="module")
def record(record_file):
    variables = loadmat(record_file)
    return variables["uBenchMark"].ravel(), variables["yBenchMark"].ravel()


@pytest.fixture(scope="module")
def simulated():
    random = np.random.default_rng(0)
    u = lfilter([0.3], [1, -0.8], random.normal(size=2500))
    y = lfilter([0, 0.3], [1, -0.7], np.tanh(u)) + 1e-3 * random.normal(size=2500)
    return u, y


@pytest.fixture
def simulated_command(simulated, tmp_path):
    path = tmp_path / "record.csv"
    np.savetxt(path, np.column_stack(simulated), delimiter=",", header="in,out", comments="")
    return ["benchmark", "offline", "--data", str(path), "-u", "in", "-y", "out"]


@pytest.mark.parametrize("p", REFERENCE)
def test_reference_values_at_the_reference_theta(record, p):
    (u, y), (theta, cost, figures) = record, REFERENCE[p]
    options = {"autoregressive": False, "standardise": False, "optimizer": None}
    model = ExactGP(memory=50, p=p, theta=theta, **options)
    assert_allclose(model.fit(u[4950:5100], y[4950:5100]).J, cost, atol=1e-3, rtol=0)
    model.fit(u[4950:6000], y[4950:6000])
    train = offline.Errors.of(y[5000:6000] - model.predict(u[4950:6000])[50:])
    test = offline.Errors.of(y[101_000:101_800] - model.predict(u[100_950:101_800])[50:])
    assert_allclose(1000 * np.array([train.rms, *test]), figures, atol=0.01, rtol=0)


def test_the_command_reaches_the_reference_and_repeats_itself(record_file, record, capsys):
    printed = []
    for _ in range(2):
        assert main(["benchmark", "offline", "--data", str(record_file), "--json"]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    summary = json.loads(printed[0])
    assert summary["selected_p"] == 2
    u, y = record
    tuning = naive.windows(u, range(5000, 5100), 50)
    for model in summary["models"]:
        theta, _, figures = REFERENCE[model["p"]]

        def kernel(a, b, p=model["p"], theta=theta):
            return naive.mixture_kernel(a, b, p, *theta[:3])

        cost = naive.dense_gp(kernel, tuning, y[5000:5100], theta[3], tuning)[2]
        assert cost - 1e-3 < model["J"] < cost + 1e-6
        found = [model["train"]["rms"], *model["test"].values()]
        assert_allclose(1000 * np.array(found), figures, atol=0.01, rtol=0)

    options = {"autoregressive": False, "standardise": False, "optimizer": None}
    model = ExactGP(memory=50, p=2, theta=summary["models"][1]["theta"], **options)
    errors = y - model.fit(u[4950:6000], y[4950:6000]).predict(u)
    for name, part in (("train", errors[1000:100_000]), ("test", errors[101_000:])):
        expected = [part.mean(), part.std(), np.sqrt(np.mean(part**2))]
        assert_allclose(list(summary["full_length"][name].values()), expected, atol=1e-7, rtol=0)


def test_other_segments_agree_with_the_dense_reference(simulated):
    u, y = simulated
    trial = offline.run_protocol(u, y, train_start=70, test_start=1500).trials[1]
    train, test = naive.windows(u, range(70, 1070), 50), naive.windows(u, range(1500, 1520), 50)
    mean, _, _ = naive.dense_gp(
        lambda a, b: naive.mixture_kernel(a, b, 1, *trial.theta[:3]),
        train,
        y[70:1070],
        trial.theta[3],
        test,
    )
    assert_allclose(trial.residuals["test"][:20], y[1500:1520] - mean, atol=1e-7)


def test_tables_and_figures_for_a_short_record(simulated_command, tmp_path, capsys):
    options = ["--train-start", "50", "--test-start", "1000", "--plots", str(tmp_path / "a/b")]
    assert main(simulated_command + options) == 0
    out, err = capsys.readouterr()
    assert "published: p = 2" in out and "25.5     26.0" in out and "too short" in out
    assert "overlap" in err
    figures = list((tmp_path / "a/b").iterdir())
    assert len(figures) == 6
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in figures)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "do not fit in a record of 2,500 samples"),
        (["--train-start", "-1"], "need 50 earlier inputs"),
        (["-u", "volts"], "no column 'volts'"),
    ],
)
def test_bad_commands_name_their_cause(simulated_command, capsys, options, message):
    assert main(simulated_command + options) == 1
    out, err = capsys.readouterr()
    assert message in err and not out


def test_a_gap_in_a_segment_is_refused(simulated):
    u = simulated[0].copy()
    u[1460] = np.nan
    with pytest.raises(ValueError, match=r"test samples 1,500 to 2,299.*gap"):
        offline.run_protocol(u, simulated[1], 50, 1500)
