"""The results of a run: typed models of results.json, and the code that fills them."""
