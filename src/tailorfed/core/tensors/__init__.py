"""Named tensors, records of them, stacks of records over clients, and keyed randomness."""
