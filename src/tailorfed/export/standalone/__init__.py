"""The entry points of an export's predict.py. `tailorfed.export.script` copies all that they reach into one file.

Code that they reach must import from this package at the top of its file, as `from module import name`.
"""
