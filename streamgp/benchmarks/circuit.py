"""A simulated Wiener-Hammerstein circuit: a filter, a diode, and a second filter.

Its layout, rate and length follow the SYSID 2009 benchmark of Schoukens, Suykens and Ljung.
Its samples are computed here, not measured.
"""

import numpy as np
from scipy import signal, special

from streamgp.compiled import Floats

SAMPLE_RATE = 51_200.0  # Hz
LENGTH = 188_000
NOISE_STD = 0.2e-3  # V, on the output


def diode(voltage: Floats) -> Floats:
    """The voltage across a 10 kΩ load and a diode in parallel, fed through 1 kΩ.

    With the source v and resistance R that the diode sees, x = v - R Is (exp(x / Vt) - 1).
    The Wright omega function solves that for x.
    """
    source, resistance = voltage * 10 / 11, 1e3 * 10 / 11
    drop, thermal = resistance * 2.5e-9, 0.045  # R Is and Vt of a small-signal diode
    omega = special.wrightomega(np.log(drop / thermal) + (source + drop) / thermal)
    return source + drop - thermal * omega


def simulate_circuit(length: int = LENGTH, seed: int = 0) -> tuple[Floats, Floats]:
    """The input and the noisy output, in volts, under Gaussian noise of 10 kHz bandwidth."""
    random = np.random.default_rng(seed)
    band = signal.butter(6, 10_000, fs=SAMPLE_RATE, output="sos")
    first = signal.cheby1(3, 0.5, 4_400, fs=SAMPLE_RATE, output="sos")
    second = signal.cheby2(3, 40, 5_000, fs=SAMPLE_RATE, output="sos")
    u = signal.sosfilt(band, 1.1 * random.standard_normal(length))
    y = signal.sosfilt(second, diode(signal.sosfilt(first, u)))
    return u, y + NOISE_STD * random.standard_normal(length)
