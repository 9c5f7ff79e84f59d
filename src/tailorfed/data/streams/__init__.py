"""Keeps a stream's rows on disk, orders them by time, and hands them out a round at a time."""
