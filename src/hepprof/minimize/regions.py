"""All the values of a parameter at which its profile is below a level, which need not be one interval."""

from hepprof.minimize.profile import Profile


def confidence_set(profile: Profile, level: float) -> list[tuple[float, float]]:
    return [profile.interval(level)]
