"""The source of an export's predict.py, which `tailorfed.export.script` joins into one file.

What `command.main` reaches may need only numpy and the standard library, apart from imports inside functions. Import
from this package as `from module import name`, at the top of a file: those definitions are copied into the script.
"""
