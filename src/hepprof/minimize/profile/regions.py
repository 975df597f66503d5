"""All the values of a parameter at which its profile is below a level, which need not be one interval."""

from hepprof.minimize.profile.profile import Profile


def confidence_set(profile: Profile, level: float) -> list[tuple[float, float]]:
    """The intervals, in order. An end without a crossing is the parameter's bound."""
    return profile.intervals(level)
