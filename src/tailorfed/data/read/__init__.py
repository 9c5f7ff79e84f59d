"""The first step of the data path: from the user's files to labelled rows. `split`, `survey` and `encode` follow.

A table passes through `files` (cells), `parsing` (values), `tables` (roles), `people` and `checks`.
`table_reader` runs these steps.
"""
