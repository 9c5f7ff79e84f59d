"""The method that searches among methods. `method` is its server's half, and `client/` the other."""

from tailorfed.methods.auto.method import Auto

__all__ = ["Auto"]
