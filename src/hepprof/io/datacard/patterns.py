"""The regular expressions of `nuisance edit` lines."""

import math
import re
import time
from collections.abc import Collection

from hepprof.io.lines import Line

MAX_PATTERN_LENGTH, MAX_REPEATS, MAX_SECONDS = 100_000, 100_000, 1.0


def matching_names(line: Line, pattern: str, names: Collection[str]) -> set[str]:
    """The names that a pattern matches as a whole, in the way that Combine tests it."""
    if pattern == "*":
        return set(names)
    if pattern in names or re.fullmatch(r"\w+", pattern):  # a name is itself, whatever characters it holds
        return {pattern} if pattern in names else set()
    import regex

    # Counted repeats are written out when they are compiled, which has no time-out.
    counts = [int(digits[:12]) for digits in re.findall(r"\{([0-9]+)", pattern)]
    if len(pattern) > MAX_PATTERN_LENGTH or math.prod(filter(None, counts)) > MAX_REPEATS or "(?x" in pattern:
        line.fail(f"a pattern may hold {MAX_PATTERN_LENGTH:,} characters and {MAX_REPEATS:,} counted repeats")
    try:
        compiled = regex.compile(pattern, regex.VERSION0)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        line.fail(f"{pattern[:40]!r} is not a regular expression: {error}")
    deadline, found = time.process_time() + MAX_SECONDS, set()
    try:
        for name in names:
            left = max(deadline - time.process_time(), 0.0)
            if (first := compiled.match(name, timeout=left)) is not None and first.end() == len(name):
                found.add(name)
            elif first is not None and compiled.fullmatch(name, timeout=left):
                cause = f"Combine misses {name!r}, because {pattern[:40]!r} first matches its start, {first[0]!r}"
                line.slip(f"{cause}; put the longer alternative first, or end the pattern with $", "it is left out")
    except (TimeoutError, MemoryError):
        line.fail(f"{pattern[:40]!r} takes over {MAX_SECONDS:g} s to match; simplify it")
    return found
