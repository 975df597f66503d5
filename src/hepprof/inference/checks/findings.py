"""What validation can find."""

from dataclasses import dataclass

# The most serious first.
CODES = (
    "impossible_bin", "impossible_function", "impossible_variation", "signal_without_background", "negative_total",
    "empty_variation", "negative_variation", "large_variation", "identical_variations", "same_sign", "one_sided",
    "poor_mc_statistics", "overflow", "negative_yield", "empty_bin", "empty_sample", "no_effect",
)  # fmt: skip


@dataclass(frozen=True)
class Finding:
    """One suspect input.

    Attributes:
        code: The kind of finding, such as "same_sign".
        channel: The channel's name.
        sample: The sample's or component's name; empty if it concerns the whole channel.
        systematic: The systematic's name, or empty.
        bins: The flat indices of the bins; empty for all bins.
        message: What was found, in words.
        weight: How much it matters: the largest share of a bin's prediction that is at stake.
    """

    code: str
    channel: str
    sample: str
    systematic: str
    bins: tuple[int, ...]
    message: str
    weight: float
