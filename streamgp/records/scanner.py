"""The compiled path through a text table.

It converts the plain rows, which are nearly all, and only points out the others. What those mean,
or why they are wrong, is for `RowParser` to say.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from streamgp.compiled import JIT, Floats, Ints, kernel

uint64: Any = types.uint64  # as a cast, and on an index to say that it is not negative
Bytes = NDArray[np.uint8]
NO_MARK = 256  # equal to no byte
_NEWLINE, _SPACE, _TAB, _QUOTE, _PLUS, _MINUS, _POINT, _COLON = b'\n \t"+-.:'
_ZERO, _NINE, _A, _E, _N, _T, _Z = b"09aentz"
_LOWER_CASE = 32  # the bit that tells "e" from "E"
_MOST_DIGITS = 19  # that a 64-bit integer always holds
_MOST_EXPONENT = 100


def _powers_of_ten() -> Floats:
    """Each power as the sum of two doubles, which is good to 106 bits."""
    exact = [Fraction(10) ** e for e in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
    return np.array([(float(power), float(power - Fraction(float(power)))) for power in exact])


_POWERS = _powers_of_ten()
_inlined = register_jitable(_nrt=False, forceinline=True, error_model="numpy")


def _typed_fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda target, builder, signature, values: builder.fma(*values)


def _plain_fma(a: float, b: float, c: float) -> float:
    return float(Fraction(a) * Fraction(b) + Fraction(c))


# a · b + c with one rounding, on any processor
_fused_multiply_add: Any = intrinsic(_typed_fma) if JIT else _plain_fma


@_inlined
def _scaled(digits: int, exponent: int) -> float:
    """digits · 10^exponent, correctly rounded; NaN in the rare case that this cannot tell."""
    if digits < uint64(2**53) and abs(exponent) <= 22:  # both are exact, so one rounding is all
        power = _POWERS[_MOST_EXPONENT + abs(exponent), 0]
        return np.int64(digits) * power if exponent > 0 else np.int64(digits) / power
    if abs(exponent) > _MOST_EXPONENT:
        return np.nan
    power, rest = _POWERS[_MOST_EXPONENT + exponent, 0], _POWERS[_MOST_EXPONENT + exponent, 1]
    high = float(digits)
    low = float(np.int64(digits - uint64(high)))
    head = _fused_multiply_add(high, power, 0.0)
    tail = _fused_multiply_add(high, power, -head) + high * rest + low * power
    doubt = head * 2.0**-96
    return head + tail if head + (tail - doubt) == head + (tail + doubt) else np.nan


@_inlined
def _digits(text: Bytes, at: int, value: int) -> tuple[int, int]:
    """Append the digits that start at `at` to `value`. Returns it and where they end."""
    while _ZERO <= text[uint64(at)] <= _NINE:
        value = value * uint64(10) + uint64(text[uint64(at)] - _ZERO)
        at += 1
    return value, at


@_inlined
def _number(text: Bytes, start: int, decimal: int) -> tuple[float, int]:
    """The number at `start` and where it ends; NaN and `start` if there is no plain one."""
    sign = text[uint64(start)]
    first = start + ((sign == _MINUS) | (sign == _PLUS))
    digits, at = _digits(text, first, uint64(0))
    count, exponent = at - first, 0
    if text[uint64(at)] == decimal:
        digits, end = _digits(text, at + 1, digits)
        exponent, at = at + 1 - end, end
        count -= exponent
    if count == 0:
        is_nan = sign | _LOWER_CASE == _N and text[start + 1] | _LOWER_CASE == _A
        return np.nan, start + 3 * (is_nan and text[start + 2] | _LOWER_CASE == _N)
    while count > _MOST_DIGITS and (text[first] == _ZERO or text[first] == decimal):
        count -= text[first] == _ZERO
        first += 1
    if text[uint64(at)] | _LOWER_CASE == _E:
        mark = text[uint64(at + 1)]
        first = at + 1 + ((mark == _MINUS) | (mark == _PLUS))
        stated, at = _digits(text, first, uint64(0))
        if not 0 < at - first < 5:
            return np.nan, start
        exponent += np.int64(stated) * (1 - 2 * (mark == _MINUS))
    value = _scaled(digits, exponent)
    if count > _MOST_DIGITS or np.isnan(value):
        return np.nan, start
    return value * (1 - 2 * (sign == _MINUS)), at


@_inlined
def _field(text: Bytes, at: int, length: int) -> int:
    """The whole number of exactly `length` digits at `at`, or -1."""
    value, end = _digits(text, at, uint64(0))
    return int(np.int64(value)) if end == at + length else -1


@_inlined
def _iso_time(text: Bytes, start: int) -> tuple[float, int]:
    """Like `_number`, for 2024-01-31 12:00:00.5+01:00 as seconds since 1970."""
    if start + 20 > len(text) or text[start + 4] != _MINUS or text[start + 7] != _MINUS:
        return np.nan, start
    if text[start + 10] | _LOWER_CASE not in (_SPACE, _T) or text[start + 13] != _COLON:
        return np.nan, start
    year, month = _field(text, start, 4), _field(text, start + 5, 2)
    day, hour = _field(text, start + 8, 2), _field(text, start + 11, 2)
    minute, second = _field(text, start + 14, 2), _field(text, start + 17, 2)
    is_date = year > 0 and 0 < month <= 12 and 0 < day <= 31 and text[start + 16] == _COLON
    if not (is_date and 0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return np.nan, start
    year -= month < 3  # count from March, so that a leap day comes last
    days = 365 * year + year // 4 - year // 100 + year // 400
    days += (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469
    seconds, at = float(((days * 24 + hour) * 60 + minute) * 60 + second), start + 19
    if text[at] == _POINT:
        digits, end = _digits(text, at + 1, uint64(0))
        seconds, at = seconds + _scaled(digits, at + 1 - end), end
    if text[at] in (_PLUS, _MINUS) and _field(text, at + 1, 2) >= 0 and text[at + 3] == _COLON:
        hour, minute = _field(text, at + 1, 2), _field(text, at + 4, 2)
        offset = 60 * (60 * hour + minute) * (1 - 2 * (text[at] == _MINUS))
        return (seconds - offset, at + 6) if minute >= 0 else (np.nan, start)
    return seconds, at + (text[at] | _LOWER_CASE == _Z)


@_inlined
def _past_padding(text: Bytes, at: int, separator: int) -> int:
    while text[uint64(at)] == _SPACE or (text[uint64(at)] == _TAB and separator != _TAB):
        at += 1
    return at


@_inlined
def _ends_cell(byte: int, separator: int) -> bool:
    return byte in (separator, _NEWLINE) or (byte == _TAB and separator == _SPACE)


@kernel
def scan(
    text: Bytes,
    slots: Ints,
    marks: tuple[int, int, int, int],
    suspect: Bytes,
    values: Floats,
    odd_rows: Ints,
) -> tuple[int, int, int]:
    """Convert rows until `text` or `values` runs out.

    text      read: whole lines, each ending in a line feed
    slots     read: (width,), for each column its place in a row of `values`, or -1
    marks     the separator, the decimal mark, the column of ISO times or -1, the fewest cells
    suspect   read: (256,), the bytes that make a row odd if they start it
    values    written: (rows, chosen columns)
    odd_rows  written: (rows, 3), the number, first byte and end of each row that was not converted

    Returns how many rows, odd rows and bytes were taken. A row that ends inside quotes is left.
    """
    separator, decimal, iso_column, fewest_cells = marks
    n_rows = n_odd = start = 0
    while start < len(text) and n_rows < len(values):
        at = _past_padding(text, start, separator)
        odd = suspect[text[uint64(at + (text[uint64(at)] == _QUOTE))]] != 0
        column = 0
        while True:
            slot = slots[uint64(column)] if column < len(slots) else -1
            quoted = text[uint64(at)] == _QUOTE
            at += quoted
            if slot >= 0:
                if column == iso_column:
                    value, at = _iso_time(text, at)
                else:
                    value, at = _number(text, at, decimal)
                values[uint64(n_rows), uint64(slot)] = value
            must_be_empty = slot >= 0 or column >= len(slots)
            while quoted:
                if text[uint64(at)] == _QUOTE:
                    at += 1
                    if text[uint64(at)] != _QUOTE:
                        break
                odd |= must_be_empty
                at += 1
                if at == len(text):
                    return n_rows, n_odd, start
            while not _ends_cell(text[uint64(at)], separator):
                odd |= must_be_empty and text[uint64(at)] != _SPACE
                at += 1
            column += 1
            if separator == _SPACE:
                at = _past_padding(text, at, separator)
            if text[uint64(at)] == _NEWLINE:
                break
            if separator != _SPACE:
                at = _past_padding(text, at + 1, separator)
        if odd or column < fewest_cells:
            odd_rows[n_odd, 0], odd_rows[n_odd, 1], odd_rows[n_odd, 2] = n_rows, start, at + 1
            n_odd += 1
        n_rows, start = n_rows + 1, at + 1
    return n_rows, n_odd, start
