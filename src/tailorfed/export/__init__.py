"""Exports a client's model as ONNX or for torch, with a script that runs it without this package."""
