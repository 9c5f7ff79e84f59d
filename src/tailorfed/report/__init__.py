"""Turns results into words and figures, for the terminal and for a page. Nothing here imports PyTorch."""
