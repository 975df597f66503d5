"""The global or conditional minimum: starting point, MIGRAD, covariance, profiles."""
