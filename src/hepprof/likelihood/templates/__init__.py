"""Template channels on the compiled path.

A *row* is a histogram times one scale, and a *cell* is one of its bins. Cells of a bin that share a per-bin
parameter add up to one *column*. `rows` maps parameters to columns, and `bins` maps columns to -ln L.
"""
