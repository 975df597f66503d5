"""Template channels as one compiled function.

A *block* is a run of one channel's bins, with its own numbering of the *inputs* (parameters and formulas) that act
on it. A *row* is a histogram times one scale, and a *cell* is one of its bins. The cells of a bin that share a
*local* (per-bin) parameter add up to one *column*. `rows` maps inputs to columns, and `bins` columns to -ln L.
"""
