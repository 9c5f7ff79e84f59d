"""From files, folders and DataFrames to a `RawTable`, whose columns have names but no meaning yet.

`sources.open_source` is the entry point. A text file passes through `formats`, `decoding`, `delimited` and `layout`.
"""
