"""`tailorfed.check_method`: what every method must pass."""

from tailorfed.check.checks import check_method

__all__ = ["check_method"]
