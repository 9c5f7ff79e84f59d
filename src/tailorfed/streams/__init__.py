"""Streams: clients predict each new row, watch for drift, and only then train.

`source` cuts the rows into rounds, `monitor` watches each client's rows for drift, `client` predicts and trains for
one method, and `transport` connects these to the engine.
"""
