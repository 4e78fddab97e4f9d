import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat

from streamgp import DivergenceError, Identifier
from streamgp.benchmarks import suite
from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.records import BENCHMARKS, Published, Span, Split
from streamgp.cli.main import main
from tests.plants import plant, rms


def run_suite(folder, *words):
    return main(["benchmark", "suite", "--data", str(folder), "--starts", "1", *words])


@pytest.fixture
def folder(tmp_path):
    """A simulated plant under the name of the gas furnace."""
    np.savetxt(tmp_path / "gas-furnace.csv", np.column_stack(plant(296)), delimiter=",")
    return tmp_path


@pytest.mark.parametrize(("length", "learned", "window"), [(1000, 700, 50), (296, 207, 20)])
def test_a_record_with_no_official_split_is_cut_at_70_percent(length, learned, window):
    values = np.arange(float(length))[:, None]
    split = Split.of("record", Span(-values, values))
    assert split.train.y[:, 0].tolist() == list(range(learned))
    assert (-split.tests["record"].u[:, 0]).tolist() == list(range(learned, length))
    assert split.window == window


def test_a_model_is_given_the_window_alone_and_scored_after_it():
    class Holds:
        def simulate(self, u, y_init):
            assert y_init.tolist() == [[100.0], [1.0]]
            return np.full((len(u), 1), y_init[-1])

    test = Span(np.zeros((4, 1)), np.array([[100.0], [1.0], [2.0], [8.0]]))
    assert suite.free_run_rmse(Holds(), test, 2) == pytest.approx([5.0])


@pytest.mark.parametrize("value", [np.nan, np.inf, None])
def test_a_run_that_diverges_is_never_scored_on_its_good_part(value):
    class Unstable:
        def simulate(self, u, y_init):
            if value is None:
                raise DivergenceError(2)
            return np.array([[0.0], [0.0], [value]])

    assert suite.free_run_rmse(Unstable(), Span(np.zeros((3, 1)), np.zeros((3, 1))), 1) == [np.inf]


def test_the_mean_counts_each_record_once_and_leaves_official_splits_out():
    scores = [
        suite.Score("official", np.array([1.0]), np.array([9.0]), "V", ("",), Published(3, 2, 1)),
        suite.Score("two", np.array([1.0, 4.0]), np.array([4.0, 4.0]), "", ("a", "b")),
        suite.Score("one", np.array([1.0]), np.array([8.0])),
    ]
    assert suite.summarise(scores)["geometric_mean"] == pytest.approx(0.25)
    lines = suite.format_tables(scores).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert ["official, V", "1.00", "9.00", "3.00", "2.00", "1.00"] in rows
    assert ["two", "", "", "0.500"] in rows and ["- a", "1.00", "4.00", "0.250"] in rows
    assert rows[-1][-1] == "0.250"


def test_divergence_shows_in_the_table_and_is_valid_json():
    scores = [suite.Score("record", np.array([np.inf]), np.array([1.0]))]
    assert suite.format_tables(scores).count("diverged") == 3
    summary = json.loads(json.dumps(suite.summarise(scores), allow_nan=False))
    assert summary["tests"]["record"]["rmse"] == [None] and summary["geometric_mean"] is None


def test_the_command_scores_what_is_there_and_names_what_is_not(folder, capsys):
    assert run_suite(folder, "--json") == 0
    out, err = capsys.readouterr()
    summary, (u, y) = json.loads(out), plant(296)
    for key, model in (
        ("rmse", Identifier().fit(u[:207], y[:207])),
        ("arx_rmse", ARX.fit(u[:207], y[:207])),
    ):
        expected = rms(model.simulate(u[207:], y[207:227])[20:] - y[227:])
        assert summary["tests"]["Gas furnace"][key] == pytest.approx([expected])
    assert summary["geometric_mean"] < 0.8
    assert len(summary["skipped"]) == len(BENCHMARKS) - 1
    assert "DATA_EMPS.mat or DATA_EMPS_PULSES.mat" in err and "daisy/dryer.dat" in err


def test_ten_starts_cut_up_to_four_and_a_half_percent():
    assert suite.cuts(100_000, 10) == list(range(0, 5000, 500))
    assert (suite.cuts(1024, 2), suite.cuts(1024, 1)) == ([0, 45], [0])


def test_several_starts_give_the_median_and_the_worst(folder, capsys):
    assert run_suite(folder, "--starts", "3", "--json") == 0
    found, (u, y) = json.loads(capsys.readouterr().out)["tests"]["Gas furnace"], plant(296)
    models = [Identifier().fit(u[cut:207], y[cut:207]) for cut in (0, 4, 9)]
    errors = sorted(rms(each.simulate(u[207:], y[207:227])[20:] - y[227:]) for each in models)
    assert found["rmse"] + found["worst_rmse"] == pytest.approx(errors[1:])
    score = suite.Score("record", np.array([1.0]), np.array([4.0]), worst_rmse=np.array([np.inf]))
    row = suite.format_tables([score]).splitlines()[2].replace("|", "").split()
    assert row == ["record", "1.00", "diverged", "4.00", "0.250"]


def test_only_chooses_records(folder, capsys):
    assert run_suite(folder, "--only", "Furnace") == 0
    out, err = capsys.readouterr()
    assert "| Gas furnace" in out and "Published" not in out and "Skipping" not in err


def test_bad_folders_and_cut_files_are_refused(folder, capsys):
    np.savetxt(folder / "gas-furnace.csv", np.column_stack(plant(100)), delimiter=",")
    for words, message in [
        ([folder / "absent"], "is not a folder"),
        ([folder, "--only", "dryer"], "holds none of these records"),
        ([folder, "--starts", "0"], "--starts"),
        ([folder], "has 100 rows, but its benchmark needs 296"),
    ]:
        assert run_suite(*words) == 1
        out, err = capsys.readouterr()
        assert message in err and not out


def test_official_splits(data_folder):
    expected = {
        "wiener-hammerstein": (100_000, [78_800], 50),
        "silverbox": (65_062, [21_688, 40_475, 32_000], 50),
        "tanks": (1024, [1024], 50),
        "emps": (24_841, [24_841], 20),
    }
    for key, benchmark in BENCHMARKS.items():
        train, tests, window = benchmark.read(data_folder)
        assert train.y.shape[1] == len(benchmark.outputs) and np.isfinite(np.hstack(train)).all()
        if benchmark.tests:
            assert (len(train.y), [len(each.y) for each in tests.values()], window) == expected[key]
    circuit = loadmat(data_folder / "WienerHammerBenchMark.mat")
    (test,) = BENCHMARKS["wiener-hammerstein"].read(data_folder).tests.values()
    np.testing.assert_array_equal(test.y, circuit["yBenchMark"][105_200:184_000])


def test_a_real_record_stands_beside_its_published_figures(data_folder, tmp_path, capsys):
    shutil.copy(data_folder / "dataBenchmark.mat", tmp_path)
    assert run_suite(tmp_path, "--json") == 0
    tanks = json.loads(capsys.readouterr().out)["tests"]["Cascaded Tanks"]
    assert tanks["arx_rmse"][0] == pytest.approx(tanks["published"]["linear"], rel=0.05)
    assert tanks["rmse"][0] < tanks["published"]["gp_narx"]
