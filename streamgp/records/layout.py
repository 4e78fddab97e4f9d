"""Find the separator, the header and the first row of data from the first lines of a table."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from streamgp.records.cells import FLAGS, is_gap, is_number, is_status, is_value

SAMPLE_ROWS = 40
MOST_TITLE_LINES = 10_000
SPACES = " "  # the separator that stands for any run of spaces and tabs
_FILE_MARKS = ("```", "sep=")  # Markdown's fence and Excel's note of the separator
COMMENT_MARKS = ("#", "%", "//", *_FILE_MARKS)
Row = list[str]
_ENDS_OF_CELLS = re.compile(r"""[\s,;|"]+""")
_SERIAL_STAMP = re.compile(r"^(\d\d:\d\d:\d\d\.\d+) -> ")  # as Arduino's monitor adds it
_OPEN_QUOTE = re.compile(r'(^|[,;|\t]) *"([^"]|"")*$')
_SPACED_LABEL = re.compile(r'"([^"]*)"|(\S+(?:\s+[(\[][^)\]]*[)\]])?)')


class Layout(NamedTuple):
    """Where the data of a table are."""

    separator: str
    width: int
    headers: list[Row]  # each row of labels, the names first; none if there is no header
    start: int  # the number of lines above the data
    sample: list[Row]  # the first rows of data
    labels: list[Row]  # the headers in the order of the file
    settings: dict[str, Row]  # the rows above the data, by their first cell

    def filled(self, column: int) -> list[str]:
        """One column of the sample, without its gaps."""
        return [row[column] for row in self.sample if column < len(row) and not is_gap(row[column])]

    def refuse_joined_integers(self) -> None:
        """After a stamp and a space, 147,49 may as well be two readings as one."""
        numeric = [cells for n in range(self.width) if any(map(is_number, cells := self.filled(n)))]
        is_bare = self.separator == SPACES and not self.headers and len(numeric) == 1
        if is_bare and all(re.fullmatch(r"-?[1-9]\d*,(0|[1-9]\d*)", cell) for cell in numeric[0]):
            raise ValueError(
                f"{numeric[0][0]!r} may be one number or two; give --decimal , if it is one, or "
                "save the file with the same separator between all columns"
            )


def split(line: str, separator: str) -> Row:
    """The cells of one row, without quotes or padding. A blank line has none."""
    if " -> " in line:
        line = _SERIAL_STAMP.sub(lambda stamp: stamp[1] + separator, line)
    if separator == SPACES and '"' not in line:
        return line.split()
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    if '"' not in line:
        cells = [cell.strip() for cell in line.split(separator)]
        return [] if cells == [""] else cells
    row = line.replace("\r", "").replace("\n", " ")
    try:
        cells = next(csv.reader([row], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"{line[:40]!r}... is not a row of a table ({error})") from None
    return [cell.strip() for cell in cells]


def is_comment(line: str) -> bool:
    """Whether the line is a remark, as opposed to a row that starts with #N/A."""
    text = line.lstrip()
    return text.startswith(COMMENT_MARKS) and not is_gap(_ENDS_OF_CELLS.split(text, 1)[0])


def opens_a_quote(line: str) -> bool:
    return '"' in line and bool(line.count('"') % 2 and _OPEN_QUOTE.search(line))


def read_head(lines: Iterator[str], n_rows: int = SAMPLE_ROWS) -> list[str]:
    """Take lines until `n_rows` in a row look like data, so that a long preamble is passed."""
    head: list[str] = []
    run = 0.0
    for line in lines:
        if not head and line.count("\0") > 1:
            raise ValueError(
                "this is not a text table in UTF-8; if it is text, give its --encoding"
            )
        head.append(line)
        words = [word for word in _ENDS_OF_CELLS.split(line) if not is_gap(word)]
        if is_comment(line) or (words and not any(map(is_value, words))):
            run = 0
        elif words:
            run += 1 if is_value(words[0]) else 0.25  # "Rate, 100" may well be preamble
        if run >= n_rows or len(head) >= MOST_TITLE_LINES:
            break
    return head


def detect_layout(head: Sequence[str], separator: str | None = None) -> Layout:
    """The layout of a text table that starts with the lines `head`."""
    separator = separator or _separator(head)
    comments = {number for number, line in enumerate(head) if is_comment(line)}
    rows = [[] if n in comments else split(line, separator) for n, line in enumerate(head)]
    width = _columns(rows)[0]
    for number, line in enumerate(head):
        if not any(map(is_value, rows[number])):
            labels = _labels(line, separator, width)
            if number not in comments or (len(labels) >= width and not any(map(is_value, labels))):
                rows[number] = labels
    layout = arrange(rows, separator, comments)
    # A setting may also be a remark, or a line of words between spaces.
    remarks = [
        [line.strip("#%/ \t\r\n")] for line in head[: layout.start] if re.search("[:=]", line)
    ]
    return layout._replace(settings=_settings(remarks, []) | layout.settings)


def _separator(head: Sequence[str]) -> str:
    """Of the separators that most lines have, the one that leaves the least text unexplained."""
    lines = [line for line in head if re.search(r"\d", line) and not is_comment(line)]
    lines = lines[len(lines) // 2 :][-10:]
    common = [mark for mark in "\t;|," if 2 * sum(mark in line for line in lines) > len(lines)]
    if "," in common and _is_one_column_with_commas(head):
        return ";"

    def unexplained(separator: str) -> int:
        cells = [cell for line in lines for cell in split(line, separator)]
        return sum(len("".join(c.split())) for c in cells if not (is_value(c) or is_gap(c)))

    return min([*common, SPACES], key=unexplained)


def _is_one_column_with_commas(head: Sequence[str]) -> bool:
    """Tell 0,89 from two columns of whole numbers: by one label, leading zeros or a lone number."""
    lines = [line.strip() for line in head if line.strip() and not is_comment(line)]
    numbers = [bool(re.fullmatch(r"[+-]?\d+(,\d+([eE][+-]?\d+)?)?", line)) for line in lines]
    if not any(numbers):
        return False
    first = numbers.index(True)
    if not all(ok or is_gap(line) for ok, line in zip(numbers[first:], lines[first:], strict=True)):
        return False
    if first:
        return "," not in lines[first - 1]
    return any(re.search(r",0\d|^-0,|[eE]", line) or "," not in line for line in lines)


def _columns(rows: Sequence[Row]) -> tuple[int, list[int]]:
    """The usual number of cells in a row of data, and the columns that hold values."""
    body = [row for row in rows if any(map(is_value, row))]
    if not body:
        raise ValueError("there are no rows of numbers" if any(map(any, rows)) else "it is empty")
    body = body[len(body) // 2 :][-SAMPLE_ROWS // 2 :]
    width = Counter(map(len, body)).most_common(1)[0][0]
    votes: Counter[int] = Counter()
    for row in body:
        for column, cell in enumerate(row[:width]):
            if not is_gap(cell) and not is_status(cell):
                votes[column] += 1 if is_value(cell) else -1
    numeric = sorted(column for column, vote in votes.items() if vote >= 0)
    if not numeric:
        raise ValueError("no column holds numbers")
    return width, numeric


def _labels(line: str, separator: str, width: int) -> Row:
    """The cells of a line that may be a header, such as `# time (s)   flow rate (l/s)`."""
    if is_comment(line):
        line = line.lstrip().lstrip("#%/").lstrip(" ")
        if line.startswith(_FILE_MARKS) or (width == 1 and ": " in line):  # or "# Source: rig"
            return []
    cells = split(line, separator)
    if separator != SPACES:
        return cells
    with_units = [quoted or plain for quoted, plain in _SPACED_LABEL.findall(line)]
    far_apart = re.split(r"\s{2,}|\t", line.strip())
    return next((row for row in (with_units, far_apart) if len(row) == width), cells)


def arrange(rows: Sequence[Row], separator: str = "", comments: Collection[int] = ()) -> Layout:
    """The layout of a table that is in cells, as a sheet is. `comments` are numbers of rows."""
    width, numeric = _columns(rows)
    # An instrument's settings have their names in a first column that its data leave empty.
    has_margin = not any(row[0] for row in rows[-SAMPLE_ROWS // 2 :] if row)
    rows = _with_row_names(rows, width, separator)
    kinds = {
        number: _kind([row[column] for column in [0] * (has_margin and row[0] != "") + numeric])
        for number, row in enumerate(rows)
        if (len(row) == width if separator == SPACES else len(row) > numeric[-1])
    }
    labelled = _header_rows(rows, kinds)
    labelled = [number for number in labelled if number not in comments] or labelled[-1:]
    if labelled:
        start = labelled[-1] + 1
    else:
        start = next((n for n, kind in kinds.items() if kind in ("values", "mixed")), 0)
        while kinds.get(start - 1) == "gaps" and any(rows[start - 1]):
            start -= 1  # a row of NaN at the top is data
        if width == 1 and not comments and not any(map(any, rows[:start])):
            start = 0  # and so is an empty cell, if no title stands above a single column

    apart = [n for n in range(start) if any(rows[n]) and n not in labelled + list(comments)]
    labelled = [number for number in labelled if number > max(apart, default=-1)]  # not settings
    order = _names_first([rows[number] for number in labelled], labelled)
    width = max([width, *(len(rows[labelled[index]]) for index in order[:1])])
    labels = [(rows[number] + [""] * width)[:width] for number in labelled]
    sample = [row for n, row in enumerate(rows) if n >= start and row and n not in comments]
    if not sample:
        raise ValueError("there are no rows of numbers")
    is_under_labels = not labelled and start and all(rows[start - 1][1:] or [""])
    if separator == "," and is_under_labels and "." not in "".join(chain(*sample)):
        raise ValueError(
            f"the header has {len(rows[start - 1])} cells, but the rows have more; if the commas "
            "also mark decimals, save the file with another separator"
        )
    headers = [labels[index] for index in order]
    return Layout(separator, width, headers, start, sample, labels, _settings(rows[:start], labels))


def _settings(above: Sequence[Row], labels: Sequence[Row]) -> dict[str, Row]:
    """Rows such as "Delta_X, 0.01" or "Sample rate: 100 Hz", and labels with a value below."""
    rows = [[name, value] for pair in pairwise(labels) for name, value in zip(*pair, strict=True)]
    rows = [row for row in rows if is_number(row[1])]
    for row in filter(None, above):
        name, *value = re.split(r"\s*[:=]\s*", row[0], maxsplit=1)
        rows.append([name, *filter(None, value), *row[1:]])
    return {row[0]: row for row in rows}


def _with_row_names(rows: Sequence[Row], width: int, separator: str) -> Sequence[Row]:
    """R writes no label above its row names, so its header is one cell short."""
    first = next((n for n, row in enumerate(rows) if len(row) == width and is_value(row[-1])), 0)
    if not first or len(header := rows[first - 1]) != width - 1 or any(map(is_number, header)):
        return rows
    body = [row for row in rows[first:] if row]
    names = [row[0] for row in body]
    counts = all(map(str.isdecimal, names)) and names[0] != "0" and len(names) > 2
    counts = counts and all(int(a) < int(b) for a, b in pairwise(names))
    has_points = separator != "," or any("." in cell for row in body for cell in row)
    is_text = width > 2 and len(set(names)) == len(names) and not any(map(is_value, names))
    are_names = is_text or (counts and (has_points or names[:3] == ["1", "2", "3"]))
    # Between spaces, the words of a title may be one short by chance.
    if are_names and (first == 1 or separator != SPACES):
        return [*rows[: first - 1], ["", *header], *rows[first:]]
    return rows


def _kind(cells: Row) -> str:
    """What a row holds in the numeric columns."""
    if set(cells) == {"-"}:
        return "dashes"
    filled = [cell for cell in cells if not is_gap(cell)]
    n_values = sum(map(is_value, filled))
    if n_values == len(filled) > 0 or any(is_value(c) and c.lower() not in FLAGS for c in filled):
        return "values" if n_values == len(filled) else "mixed"
    if len(cells) > 1 and filled == cells[:1] and not any(cells[1:]):
        return "title"
    return "labels" if filled else "gaps"


def _header_rows(rows: Sequence[Row], kinds: dict[int, str]) -> list[int]:
    """The numbers of the rows of labels above the data."""
    clean = [number for number, kind in kinds.items() if kind == "values"]
    if not clean:
        return [number for number in list(kinds)[:1] if kinds[number] == "labels"]
    above = [number for number in kinds if number < clean[0]]
    if labelled := [number for number in above if kinds[number] == "labels"]:
        while len(labelled) > 1 and all(is_status(c) or is_gap(c) for c in rows[labelled[-1]]):
            labelled.pop()  # a first row without a reading
        below = labelled[-1] + 1
        if rows[below] == [""] and re.fullmatch(r"[^(\[]+ [^(\[]+", rows[below - 1][0]):
            return []  # over a single column, a few words and an empty row are a title
        has_no_units = kinds.get(below) == "dashes"
        return labelled + [below] * has_no_units
    # A header may hold some numbers, as in "time,1,2"; a spoilt number, as in "ca. 5", is data.
    mixed = [number for number in above if kinds[number] == "mixed"]
    mixed = [number for number in mixed if not any(map(is_status, rows[number]))]
    if mixed and all(is_value(cell) or not re.search(r"\d", cell) for cell in rows[mixed[-1]]):
        return mixed[-1:]
    return clean[:1] if _counts_columns([rows[number] for number in clean]) else []


def _counts_columns(rows: Sequence[Row]) -> bool:
    """Whether the first row is the "0,1,2" that pandas writes for columns without names."""
    has_index = rows[0][0] == ""
    labels, below = rows[0][has_index:], [cell for row in rows[1:] for cell in row[has_index:]]
    if len(rows[0]) < 2 or len(rows) < 5 or labels != list(map(str, range(len(labels)))):
        return False
    firsts = [row[0] for row in rows]
    starts_a_ramp = not has_index and firsts == sorted(set(firsts))  # as time does, from 0
    return not starts_a_ramp and not any(cell.lstrip("-").isdecimal() for cell in below)


def _names_first(headers: list[Row], numbers: list[int]) -> list[int]:
    """Names stand nearest the data, unless a row of units lies between, and they all differ."""

    def merit(index: int) -> tuple[bool, int, int]:
        adjoins = numbers[-1] - numbers[index] == len(numbers) - 1 - index
        names = {label for label in headers[index] if label and label[0] not in "(["}
        return adjoins and len(numbers) - index <= 2, len(names), -index

    return sorted(range(len(headers)), key=merit, reverse=True)
