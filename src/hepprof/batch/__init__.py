"""Tasks on a `concurrent.futures` executor, with results that do not depend on where they ran."""
