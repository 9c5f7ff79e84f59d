"""All that leaves a member passes through here, to be masked, encrypted or noised."""
