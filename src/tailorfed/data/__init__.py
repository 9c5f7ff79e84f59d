"""The data path, shared by simulations, members, streams and `predict`.

`read` gives labelled rows, `split` holds some out, `survey` summarizes the training rows in sums, and `encode` turns
rows into model inputs. `loading` and `dataset` run these steps for a simulation, and `sites` for a team's member.
"""
