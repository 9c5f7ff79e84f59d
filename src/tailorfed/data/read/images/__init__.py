"""Reads image files and folders of them."""
