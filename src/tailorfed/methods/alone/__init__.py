"""What a client does by itself: the search that is `local` under `auto`, and the tuning of `local` elsewhere."""
