"""The clients' half of a round. `contract` says what a client answers, and `build` makes one."""
