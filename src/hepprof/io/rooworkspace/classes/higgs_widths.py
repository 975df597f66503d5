"""The Higgs line shape of Combine's `RooRelBWUFParam`.

The widths are those of the LHC Higgs Cross Section Working Group as Combine tabulates them, for masses in GeV.
"""

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import exp, log
from hepprof.formula.interpolation import polynomial
from hepprof.formula.nodes import Formula
from hepprof.model.shapes.tables import tabulated

_STEPS = [(90, 110, 5), (110, 140, 0.5), (140, 160, 1), (160, 290, 2), (290, 350, 5), (350, 400, 10), (400, 601, 20)]
_TOTAL_WIDTHS = """
2.2 2.32 2.46 2.62 2.82 2.84 2.87 2.89 2.92 2.95 2.97 3 3.03 3.06 3.09 3.13 3.16 3.19 3.23 3.27 3.31 3.35 3.39 3.43
3.48 3.52 3.57 3.62 3.68 3.73 3.79 3.85 3.91 3.97 4.04 4.11 4.18 4.25 4.33 4.41 4.5 4.59 4.68 4.77 4.88 4.98 5.09 5.2
5.32 5.44 5.57 5.71 5.85 5.99 6.15 6.31 6.48 6.65 6.84 7.03 7.23 7.44 7.66 7.89 8.14 8.66 9.24 9.89 10.6 11.4 12.3 13.3
14.5 15.8 17.3 19 21.1 23.6 26.6 30.3 35 41.3 50.2 63.2 83 147 215 275 330 380 429 477 525 575 631 700
787 876 960 1040 1120 1200 1280 1350 1430 1510 1590 1680 1760 1850 1930 2020 2120 2210 2310 2400 2500 2610 2710 2820
2930 3040 3160 3270 3400 3520 3640 3770 3910 4040 4180 4320 4460 4610 4760 4910 5070 5230 5390 5550 5720 5890 6070 6250
6430 6610 6800 6990 7190 7390 7900 8430 8990 9570 10200 10800 11400 12100 12800 13500
14200 15200 17600 20200 23100 26100 29200 35900 43100 50800 59100 68000 77500 87700 98600 110000 123000
"""  # in MeV
_TO_GLUONS = """
612 674 737 795 844 848 852 856 859 862 865 868 871 873 875 877 879 880 881 882 882 883 882 882
881 880 879 877 875 872 869 866 863 859 855 850 845 840 835 829 823 816 809 802 795 787 779 770
762 753 744 734 725 715 705 694 684 673 662 651 639 628 616 605 593 569 544 520 495 469 444 419
394 368 343 317 292 267 241 216 190 164 137 111 85.5 49.9 35.1 28.2 24.4 21.8 20 18.6 17.4 16.4 15.4 14.3
13.1 12.1 11.4 10.8 10.4 9.99 9.68 9.4 9.16 8.94 8.75 8.57 8.41 8.27 8.13 8.01 7.89 7.79 7.69 7.59 7.51 7.42 7.35 7.27
7.21 7.14 7.08 7.03 6.97 6.92 6.87 6.83 6.79 6.75 6.71 6.68 6.64 6.61 6.59 6.56 6.54 6.52 6.5 6.48 6.47 6.45 6.44 6.43
6.42 6.42 6.42 6.42 6.42 6.42 6.43 6.46 6.5 6.56 6.63 6.73 6.85 6.99 7.18 7.42
7.74 8.05 8.42 8.54 8.51 8.4 8.22 7.8 7.33 6.85 6.39 5.96 5.55 5.17 4.82 4.49 4.19
"""  # branching ratios, in units of 1e-4
_TO_LEPTONS = """
.708 1.11 1.8 3.21 6.1 6.51 6.94 7.4 7.89 8.41 8.96 9.55 10.2 10.8 11.5 12.2 12.9 13.7 14.6 15.4 16.3 17.3 18.2 19.3
20.3 21.4 22.5 23.7 24.9 26.2 27.5 28.8 30.1 31.5 33 34.4 35.9 37.4 39 40.6 42.2 43.8 45.5 47.1 48.8 50.5 52.3 54
55.7 57.5 59.2 61 62.7 64.5 66.2 67.9 69.6 71.3 73 74.6 76.2 77.8 79.4 80.9 82.4 85.2 87.8 90.2 92.3 94.1 95.6 96.7
97.4 97.7 97.5 96.6 95.2 93 90 86.1 81.1 74.9 67.3 58.3 48.4 32.8 26.9 25.3 25.7 27.3 30 34.2 40.6 50.7 68.5 102
149 188 216 236 252 264 274 281 288 293 298 302 305 308 311 313 316 317 319 321 322 324 325 326
327 328 329 330 331 331 332 333 333 334 335 335 336 337 337 338 338 339 339 340 340 341 341 341
342 342 343 343 343 344 345 345 346 347 348 348 349 349 350 350
349 345 334 323 315 308 303 296 293 292 292 294 296 298 301 304 307
"""  # in units of 1e-6
# The logarithm of the gluon luminosity at 7 TeV, as a polynomial in ln(mass / 7 GeV).
_LUMINOSITY = [0, -2, -0.33, -5.5e-4, -5e-5, -1e-5, -1.6e-5, -7.5e-8, -5.5e-9, -7.15e-8, -7e-9, -6.4e-9]


def line_shape(mass: Formula, pole: Formula, power: Formula, width_factor: float) -> Formula:
    """The density of the four-lepton mass, up to a factor."""
    if getattr(mass, "upper", 0) > _STEPS[-1][1]:
        raise InputError("its widths are tabulated only up to 600 GeV")
    total = np.array(_TOTAL_WIDTHS.split(), dtype=float) / 1e3
    masses = np.concatenate([np.arange(*step, dtype=float) for step in _STEPS])

    def at_mass(widths: Floats) -> Formula:
        return tabulated(mass, masses, np.array([np.diff(widths) / np.diff(masses), widths[:-1]]))

    gluons, leptons = (total * np.array(table.split(), dtype=float) for table in (_TO_GLUONS, _TO_LEPTONS))
    production = at_mass(gluons) * exp(polynomial(log(mass / 7), _LUMINOSITY))
    propagator = (mass**2 - pole**2) ** 2 + (mass * width_factor * at_mass(total)) ** 2
    return production * at_mass(leptons) ** power * mass / propagator
