"""The clients' half of `auto`. `search` is its client, and `one_shared` that of its form with one shared model."""
