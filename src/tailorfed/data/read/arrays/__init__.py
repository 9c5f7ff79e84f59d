"""Reads arrays, tensors and .npz files."""
