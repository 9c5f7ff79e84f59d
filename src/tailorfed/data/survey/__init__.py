"""The survey: how a team learns enough of its data to encode it, from sums over all members alone.

The server asks a few questions (`questions`), and each client answers with a vector (`answers`). Only the sum of the
vectors is used, so a real team takes it under masks. A simulation runs the same code in one process (`simulated`).
"""
