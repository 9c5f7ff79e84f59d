"""Methods that give clients more rows to train on, alone or beneath another method."""
