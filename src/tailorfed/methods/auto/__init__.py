"""The method that searches among methods. Its clients' side is `runtime.search`."""

from tailorfed.methods.auto.method import Auto

__all__ = ["Auto"]
