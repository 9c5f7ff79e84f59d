"""Methods in which some layers of one model stay with each client."""
