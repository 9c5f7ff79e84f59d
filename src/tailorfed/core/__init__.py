"""The contracts and values that every other package shares.

Each folder builds on those before it: `tensors`, `model`, `steps`, `contract` and `planning`.
"""
