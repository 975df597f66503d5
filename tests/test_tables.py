import pytest

from hepprof.tables import with_pdg_error


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.827, 0.119, "0.83 ± 0.12"),
        (0.827, 0.367, "0.8 ± 0.4"),
        (0.827, 0.0962, "0.83 ± 0.10"),
        (1234, 354, "1230 ± 350"),
    ],
)
def test_rounding_follows_the_particle_data_group(value, error, text):
    """The first two are the examples in the introduction of the Review of Particle Physics."""
    assert with_pdg_error(value, error) == text
