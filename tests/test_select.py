import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from river import stats
from scipy.signal import lfilter

from streamgp.cli.main import main
from streamgp.dependence import (
    ContingencyCoefficient,
    InformationCorrelation,
    heterogeneity,
    select_inputs,
    select_outputs,
)
from streamgp.report.relevance import plot_relevance, relevance_history


def twenty_inputs(pole=0.0, seed=0):
    """u3 acts at lag 2, u11 through its square at lag 5, and u7 is a near copy of u3."""
    rng = np.random.default_rng(seed)
    u = lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=(5000, 20)), axis=0)
    u[:, 7] = u[:, 3] + 0.1 * rng.normal(size=5000)
    y = np.tanh(np.roll(u[:, 3], 2)) + 0.5 * np.roll(u[:, 11], 5) ** 2
    return u, y + 0.05 * rng.normal(size=5000)


@pytest.mark.parametrize("measure", [None, InformationCorrelation, ContingencyCoefficient()])
@pytest.mark.parametrize("pole", [0.0, 0.9])
def test_two_real_inputs_among_twenty(measure, pole):
    chosen = select_inputs(*twenty_inputs(pole), measure=measure, max_lag=10)
    assert {name: chosen[name].lags[0] for name in chosen.kept} == {"u3": 2, "u11": 5}
    assert "repeats u3" in chosen["u7"].reason
    assert "chance" in chosen["u0"].reason
    assert len(chosen.dropped) == 18


def test_a_users_own_measure():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000))
    u, y = pd.DataFrame({"a": a, "b": b, "square": a**2}), 2 * a + b + noise

    def pearson(x, y):
        return abs(np.corrcoef(x, y)[0, 1])

    class AbsolutePearson(stats.PearsonCorr):
        def get(self):
            return abs(super().get())

    assert "repeats a" in select_inputs(u, y)["square"].reason
    for measure in (pearson, AbsolutePearson, AbsolutePearson()):
        chosen = select_inputs(u, y, measure=measure)
        assert chosen.kept == ["a", "b", "square"]  # Pearson cannot see the repeat
        assert chosen["b"].score == pytest.approx(pearson(b, y))
    with pytest.raises(ValueError, match="between 0 and 1"):
        select_inputs(u, y, measure=lambda x, y: 3.0)


def test_a_sharper_measure_overrules_the_screen():
    u = np.random.default_rng(0).uniform(-1, 1, (2000, 2))

    def nearest_neighbour(x, y):
        ordered = y[np.argsort(x)]
        return abs(np.corrcoef(ordered[1:], ordered[:-1])[0, 1])

    assert select_inputs(u, np.sin(300 * u[:, 1]), measure=nearest_neighbour).kept == ["u1"]


def test_kappa_the_screen_constants_and_past_outputs():
    u, y = twenty_inputs()
    u[:, 0], u[:, 1] = 1.0, np.nan
    assert "u7" in select_inputs(u, y, 1.0, max_lag=10).kept
    assert select_inputs(u, y).kept == []
    assert len(select_inputs(u, y, screen=False).kept) == 19
    slow = lfilter([1], [1, -0.8], y)
    assert select_inputs(u, slow, max_lag=10, past_output=True).kept[0] == "y0"


def test_heterogeneity():
    assert heterogeneity([0.4, 0.4, 0.4]) == heterogeneity([0, 0]) == heterogeneity([0.3]) == 0
    assert heterogeneity([0, 0.7, 0]) == 1
    assert heterogeneity([0.9, 0.1, 0.5]) == pytest.approx((0.9 - 0.1) / 1.5)
    with pytest.raises(ValueError, match="negative"):
        heterogeneity([-0.1, 0.5])


def test_outputs_are_dropped_only_when_weak_and_unlike_the_rest():
    rng = np.random.default_rng(0)
    u, noise = rng.normal(size=(2, 10_000, 3))
    weak = 0.2 * u + noise
    y = {"strong": np.roll(u[:, 0] * u[:, 1], 3), "weak": weak[:, 2], "none": noise[:, 0]}
    chosen = select_outputs(u, y, max_lag=5)
    assert (chosen.kept, chosen.dropped) == (["strong"], ["weak", "none"])
    assert chosen["strong"].score > 0.95
    assert "heterogeneity" in chosen["weak"].reason
    assert select_outputs(u, y, 0.1, max_lag=5).dropped == ["none"]
    assert select_outputs(u, y, eta_max=1.0, max_lag=5).dropped == []
    assert select_outputs(u, weak).dropped == []
    assert select_outputs(u, weak, multiple=lambda x, y: 0.5)["y1"].score == 0.5


def test_bad_input_is_refused():
    u, y = twenty_inputs()
    for call, cause in [
        (lambda: select_inputs(u, y, 1.5), "kappa"),
        (lambda: select_inputs(u, y[1:]), "samples"),
        (lambda: select_inputs(u, u), "one signal"),
        (lambda: select_inputs(u[:5], y[:5]), "at least 20"),
        (lambda: select_inputs(u, y, measure="maximal"), "function"),
        (lambda: select_outputs(u, y, mu_min=-1), "mu_min"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_lags_longer_than_the_record():
    u, y = twenty_inputs()
    assert set(select_inputs(u[:300], y[:300], max_lag=1000).kept) <= {"u3", "u7", "u11"}


def test_the_heat_map_shows_a_lag_move():
    u = np.random.default_rng(0).normal(size=8000)
    y = np.r_[np.roll(u, 2)[:4000], np.roll(u, 8)[4000:]]
    history = relevance_history({"$a_$": u}, y, 10)
    figure = Figure()
    shown = plot_relevance(figure.subplots(), history).get_array().filled(0)
    figure.draw_without_rendering()  # fails if the name is read as a formula
    assert shown.shape == (22, 60)
    assert (shown[:, 25].argmax(), shown[:, -1].argmax()) == (2, 8)


@pytest.fixture
def record(tmp_path):
    u, y = twenty_inputs()
    columns = {"valve": u[:, 3], "copy": u[:, 7], "pump": u[:, 11], "idle": u[:, 0]}
    pd.DataFrame(columns | {"level": y, "hum": u[:, 1]}).to_csv(tmp_path / "log.csv", index=False)
    return str(tmp_path / "log.csv")


def test_the_command_prints_a_table_and_saves_a_heat_map(record, tmp_path, capsys):
    words = ["select", record, "-u", "valve", "copy", "pump", "idle", "-y", "level"]
    assert main([*words, "--max-lag", "10", "--plot", str(tmp_path / "map.png")]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert rows["pump"].split()[1] == "5" and "kept" in rows["pump"]
    assert "dropped: repeats valve" in rows["copy"]
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_with_json_and_several_records(record, tmp_path, capsys):
    table, halves = pd.read_csv(record), [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    table[:2500].to_csv(halves[0], index=False)
    table[2500:].iloc[:, ::-1].to_csv(halves[1], index=False)
    words = ["select", *halves, "-u", "valve", "pump", "-y", "level", "hum", "--json"]
    assert main([*words, "--measure", "information"]) == 0
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert outputs["level"]["kept"] and not outputs["hum"]["kept"]
    assert outputs["level"]["signals"]["pump"]["relevant_lags"] == [5]
    assert outputs["level"]["signals"]["valve"]["dead_time"] == 2


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("t_is_time", [True, False])
def test_the_default_inputs_are_the_other_signals(record, tmp_path, capsys, suffix, t_is_time):
    table, path = pd.read_csv(record), str(tmp_path / f"wide{suffix}")
    table = table.assign(operator="Kim", T=0.1 * table.index if t_is_time else table["idle"] + 20)
    (table.to_csv if suffix == ".csv" else table.to_parquet)(path, index=False)
    assert main(["select", path, path, "-y", "level", "--max-lag", "10", "--json"]) == 0
    signals = json.loads(capsys.readouterr().out)["outputs"]["level"]["signals"]
    inputs = ["valve", "copy", "pump", "idle", "hum"] + ["T"] * (not t_is_time)
    assert list(signals) == [*inputs, "level"]
    assert signals["pump"]["kept"] and not signals["idle"]["kept"]


def test_a_word_above_a_single_column_is_pointed_out(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("error\n" + "1\n5\n2\n" * 20)
    assert main(["select", str(tmp_path / "log.csv"), "-y", "0"]) == 0
    assert "'error' is taken for the column's name" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-u", "nope"], "nope"),
        (["--max-lag", "-1"], "max_lag"),
        (["-u", "0", "--kappa", "2"], "kappa"),
        (["--plot", "nowhere/map.png"], "folder does not exist"),
        (["--forgetting", "0.99"], "--plot"),
    ],
)
def test_the_command_names_the_cause(record, capsys, words, cause):
    assert main(["select", record, "-y", "level", *words]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out
