"""Text tables as people save them. Each is read from a file, and again as a stream of lines."""

import io
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamgp.records import text as text_module
from streamgp.records.files import Hints, RecordReader

nan = np.nan
VALUES = [[-0.5, 53.8], [0, 53.25], [1.125, 1200.5], [2, -7], [0.25, 4], [3, 5.5]]
ROWS = "".join(f"{u},{y}\n" for u, y in VALUES)
CLEAN = "u,y\n" + ROWS


@pytest.fixture(params=["file", "lines"])
def read(request, tmp_path):
    def read(text, inputs=("u",), outputs=("y",), **options):
        source = io.StringIO(text, newline=None)
        if request.param == "file":
            source = tmp_path / "table.csv"
            source.write_bytes(text.encode())
        u, y = RecordReader(source, inputs, outputs, **options).read()
        return y if u is None else np.hstack([u, y])

    return read


def each_line(pattern, text=CLEAN):
    return "".join(pattern.format(*line.split(",")) for line in text.splitlines())


SAME_TABLE = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "padded": each_line("  {:>8} \t {:>8}  \n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas between spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": each_line('"{}","{}"\n').replace(".", ","),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "exponents": CLEAN.replace("1200.5", "1.2005E+003").replace("0.25", "2.5D-1"),
    "trailing separator": each_line("{},{},\n"),
    "empty rows below": CLEAN + ",\n,\n\n",
    "blank lines": CLEAN.replace("\n", "\n\n  \n"),
    "title": "Run 5, 3 March\n\n" + CLEAN,
    "title from a spreadsheet": "Report,\n,\n" + CLEAN,
    "long preamble": "".join(f"Setting {n},{n}\n" for n in range(15)) + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# by hand\n" + CLEAN.replace("2,-7", "# valve opened, 3\n2,-7"),
    "header in a comment": "# u y\n" + ROWS.replace(",", " "),
    "code fence": f"```csv\n{CLEAN}```\n",
    "row of units": "u,y\nV,m\n" + ROWS,
    "row of no units": "u,y\n-,-\n" + ROWS,
    "units in the names": "u (V) y [m]\n" + ROWS.replace(",", " "),
    "row of groups": "In,Out\n" + CLEAN,
    "capitals": CLEAN.upper(),
    "other order": each_line("{1},{0}\n"),
    "labels": each_line("max power,{},{}\n"),
    "notes with line breaks": each_line('{},"a, ""b""\nc",{}\n'),
    "totals": each_line("1,{},{}\n").replace("1,u", "n,u") + "Total,5.875,1310.05\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_table_reads_the_same_however_it_is_saved(read, text):
    assert_array_equal(read(text), VALUES)


@pytest.mark.parametrize("above", ["", "Rig 3\n\n", "Report,\n,\n", "# u,y\n", "0,1\n"])
def test_columns_by_number(read, above):
    rows = "".join(f"{float(u)},{float(y)}\n" for u, y in VALUES)
    assert_array_equal(read(above + rows, ["1"], [0]), np.fliplr(VALUES))


def test_a_first_row_of_0_and_1_is_data_where_a_ramp_starts(read):
    assert len(read("0,1\n" + "".join(f"0.{n},0.9\n" for n in range(1, 9)), [0], [1])) == 9


def test_a_name_comes_before_a_number_and_exact_case_before_any(read):
    assert_array_equal(read("y,Y,0\n1,2,3\n4,5,6\n", ["0"], ["Y"]), [[3, 2], [6, 5]])


def test_empty_cells_and_rows_are_gaps_but_blank_lines_are_not(read):
    text = "u,y\n1,\n,\n\n#N/A,2\nNaN,n/a\ninf,1e999\n3,4\n"
    assert_array_equal(read(text), [[1, nan], [nan, nan], [nan, 2], *[[nan, nan]] * 2, [3, 4]])


@pytest.mark.parametrize(
    "text",
    ['\ny\n0.5\n""\n2\n\n\n', "flow rate\n0,5\nNaN\n2\n", 'A report\n""\n0.5\n-\n2\n'],
)
def test_one_column(read, text):
    assert_array_equal(read(text, [], [0]), [[0.5], [nan], [2]])


def test_a_blank_line_inside_one_column_is_ambiguous(read):
    with pytest.raises(ValueError, match="line 3 is blank"):
        read("y\n1\n\n2\n", [])


@pytest.mark.parametrize("cell", ['""', "NaN"])
def test_an_empty_first_cell_of_a_bare_column_is_a_gap(read, cell):
    assert_array_equal(read(f"{cell}\n0.5\n2\n", [], [0]), [[nan], [0.5], [2]])


@pytest.mark.parametrize("above", ["```csv", "sep=,", "# Source: the rig"])
def test_remarks_above_a_bare_column_are_not_its_name(above):
    reader = RecordReader([above, "0.5", "2"], [], [0])
    assert reader.output_names == ("0",) and reader.read().y.tolist() == [[0.5], [2]]


@pytest.mark.parametrize("stamp", ["2024-03-12T10:00:0{}", '"2024-03-12 10:00:0{}"'])
def test_a_leading_time_does_not_swallow_a_row_that_ends_in_text(read, stamp):
    rows = [f"{stamp.format(k)},{u},{y},Kim\n" for k, (u, y) in enumerate(VALUES)]
    assert_array_equal(read("time,u,y,operator\n" + "".join(rows)), VALUES)


def test_a_blank_first_line_of_a_bare_column_is_ambiguous(read):
    with pytest.raises(ValueError, match="line 1 is blank"):
        read("\n0.5\n2\n", [], [0])


def test_whole_numbers_between_commas_are_two_columns(read):
    assert_array_equal(read("512,300\n0,45\n7,-1\n", [0], [1]), [[512, 300], [0, 45], [7, -1]])


def test_the_decimal_mark_may_first_appear_far_down(read):
    assert_array_equal(read("u;y\n" + "0;0\n" * 100 + "0,5;1,250\n")[-1], [0.5, 1.25])


def test_a_doubtful_comma_far_down_names_its_line_even_if_bad_rows_are_gaps(read):
    with pytest.raises(ValueError, match=r"line 102: the comma in '1,234' may mark"):
        read("u\ty\n" + "0\t0\n" * 100 + "1,234\t2\n", hints=Hints(keep_going=True))


def test_a_total_under_a_single_tag_is_counted_once(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(
        "time,tag,value\n" + "".join(f"{n},a,{n}.5\n" for n in range(9)) + "Total,,40\n"
    )
    reader = RecordReader(path, [], ["value"])
    assert len(reader.read().y) == 9
    assert reader.notes == ["rows of totals are left out: 1 (line 11)"]


def test_a_comma_that_may_mark_thousands_needs_a_hint(read):
    text = "u\ty\n1,234\t998\n2,500\t1,002\n"
    with pytest.raises(ValueError, match=r"'1,234' may mark decimals or thousands"):
        read(text)
    assert_array_equal(read(text, hints=Hints(decimal=".")), [[1234, 998], [2500, 1002]])
    assert_array_equal(read(text, hints=Hints(decimal=",")), [[1.234, 998], [2.5, 1.002]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("u,y\n", "no rows of numbers"),
        (CLEAN + "1,12abc\n", "line 8, column 'y': '12abc' is not a number"),
        (CLEAN + "1,2 3\n", "'2 3' is not a number"),
        (CLEAN + "1,2e\n", "'2e' is not a number"),
        (CLEAN.replace("-0.5", "about 5"), "line 2, column 'u'"),
        (CLEAN + "1\n", "line 8 has 1 cell"),
        (CLEAN + "1,5,2,5\n", "line 8 has 4 cells"),
        ("u y z\n" + "1 2 3\n" * 3 + "1 2\n", "line 5 has 2 cells"),
        ("u,y\n" + "1,5,2,5\n" * 3, "commas also mark decimals"),
        (CLEAN + CLEAN, "line 8.*header comes again"),
        ("u,y,note\n" + "1,2,a\n" * 60 + '1,2,"b\n3,4,c\n', "quote.*never closed"),
        ("u,y,y\n1,2,3\n", r"'y' fits columns \[1, 2\]"),
        ("a,b\n1,2\n", "no column 'u'; the columns are 'a', 'b'"),
        (ROWS, "no header, and the columns are numbered 0 to 1"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_rows_count_data_and_what_lies_below_them_is_not_judged(read):
    assert_array_equal(read("Title\n\n" + CLEAN + "spoilt,\n", rows=slice(2, 5)), VALUES[2:5])
    with pytest.raises(ValueError, match="start at 6, of 6"):
        read(CLEAN, rows=slice(6, None))


def test_encodings(tmp_path):
    path = tmp_path / "table.csv"
    for encoding in ("utf-8-sig", "cp1252"):
        path.write_text(CLEAN.replace("y", "y (°C)"), encoding=encoding)
        assert_array_equal(np.hstack(RecordReader(path, ["u"], ["y"]).read()), VALUES)
    path.write_text(CLEAN, encoding="utf-16")
    with pytest.raises(ValueError, match="--encoding"):
        RecordReader(path, ["u"], ["y"])
    reader = RecordReader(path, ["u"], ["y"], hints=Hints(encoding="utf-16"))
    assert_array_equal(np.hstack(reader.read()), VALUES)


def timed(times, name="time"):
    return f"{name},u,y\n" + "".join(f"{time},{n},{n}\n" for n, time in enumerate(times))


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f+01:00",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%H:%M:%S",
    ],
)
@pytest.mark.parametrize("day", [datetime(2024, 2, 1), datetime(2024, 2, 29)])
def test_missing_times_become_gaps(read, pattern, day):
    steps = [*range(100), *range(103, 200)]
    times = [(day + timedelta(minutes=10 * step)).strftime(pattern) for step in steps]
    y = read(timed(times))[:, 1]
    assert len(y) == 200
    assert_array_equal(y[steps], range(len(steps)))
    assert np.isnan(y[100:103]).all()


def test_jitter_is_not_a_gap(read):
    times = np.arange(300) + np.random.default_rng(0).uniform(-0.1, 0.1, 300)
    assert_array_equal(read(timed(times, "t"))[:, 1], range(300))


def test_time_decides_whether_an_empty_row_is_a_gap(read):
    text = "time,u,y\n0,0,0\n1,1,1\n,,\n2,2,2\n,3,3\n4,4,4\n,,\n6,6,6\n"
    assert_array_equal(read(text)[:, 1], [0, 1, 2, 3, 4, nan, 6])


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 2, 3, 4, 5, 2, 3], "goes back at data row 6"),
        ([9, 8, 7, 6, 5, 4, 7], "goes back at data row 5"),
        ([0, 1, 2, 3, 4, 5, 5, 5, 6, 6], "stands still at data row [67]"),
        ([0, 1, 2, 3, 4, 5, 6.5, 7.5], "is uneven at data row 6"),
    ],
)
def test_bad_time_gets_a_message_unless_it_is_ignored(read, times, message):
    with pytest.raises(ValueError, match=message):
        read(timed(times))
    assert len(read(timed(times), time=False)) == len(times)


def test_a_small_change_of_rate_is_noticed(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(timed(np.cumsum([1.0] * 1500 + [1.15] * 100)))
    with pytest.raises(ValueError, match="changes its rate near data row 15"):
        RecordReader(path, ["u"], ["y"]).read()


def test_a_temperature_is_not_taken_for_time_but_any_column_can_be_named(read):
    assert len(read(timed([20, 20.1, 20.5, 21.8, 21.9, 25], "T"))) == 6
    assert len(read(timed([0, 1, 2, 3, 4, 6], "k"), time="k")) == 7


def test_sample_time_is_in_seconds():
    reader = RecordReader(io.StringIO(timed([0, 20, 40], "Time (ms)")), ["u"], ["y"])
    reader.read()
    assert reader.sample_time == pytest.approx(0.02)


def test_a_leap_in_time_costs_bounded_memory(read):
    assert len(read(timed([0, 1, 2, 3, 4, 5, 1e15]))) == 10_007


def test_lines_are_handed_on_as_they_arrive():
    lines = iter(["u,y\n", *(f"{n},{n}\n" for n in range(100))])
    chunks = RecordReader(lines, ["u"], ["y"]).chunks()
    assert [next(chunks).y.item() for _ in range(10)] == list(range(10))
    assert next(lines) == "10,10\n"


@pytest.mark.parametrize("number", ["%r", "%.5g", "%.18e", "%.25g", "%.12f"])
def test_numbers_are_rounded_as_python_rounds_them(tmp_path, number):
    random = np.random.default_rng(0)
    values = random.standard_normal(20_000) * 10.0 ** random.integers(-120, 120, 20_000)
    cells = [number % value for value in values.tolist()]
    cells += ["9007199254740993", "4503599627370496.5", "4503599627370497.5", "5e-324", "1e23"]
    path = tmp_path / "table.csv"
    path.write_text("\n".join(cells))
    assert_array_equal(RecordReader(path, [], [0]).read().y[:, 0], list(map(float, cells)))


@given(
    st.sampled_from(",;\t "),
    st.lists(
        st.lists(st.text('0123456789.-e "Nan', max_size=4), min_size=2, max_size=4), max_size=3
    ),
)
def test_blocks_and_single_rows_are_read_alike(tmp_path_factory, separator, rows):
    rows = [["u", "z", "y"]] + [["1.5", "2", "3"]] * 50 + rows
    lines = [separator.join(row) + "\n" for row in rows if "".join(row).count('"') % 2 == 0]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("".join(lines))

    def outcome(source):
        try:
            return np.hstack(RecordReader(source, ["u"], ["y"]).read())
        except ValueError:
            return "refused"

    assert_array_equal(outcome(path), outcome(lines))


def test_rows_may_straddle_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "_CHUNK_CHARACTERS", 100)
    steps = [step for step in range(3000) if step % 97 != 50]
    path = tmp_path / "table.csv"
    path.write_text("t,note,y\n" + "".join(f'{step},"a\nb",{step}\n' for step in steps))
    expected = [step if step % 97 != 50 else nan for step in range(3000)]
    assert_array_equal(RecordReader(path, [], ["y"]).read().y[:, 0], expected)


def test_two_million_rows_need_the_memory_of_two_hundred_thousand(tmp_path):
    def peak(n_rows):
        path = tmp_path / "table.csv"
        path.write_text("u,y\n" + "0.12345,-6.789\n" * n_rows)
        tracemalloc.start()
        assert sum(len(y) for _, y in RecordReader(path, ["u"], ["y"]).chunks()) == n_rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)  # imports what it needs
    assert peak(2_000_000) < 1.1 * peak(200_000)
