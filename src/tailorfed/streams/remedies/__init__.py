"""Remedies against forgetting. `remedy.Remedy` is their contract, and `registry` lists them."""
