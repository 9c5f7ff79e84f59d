"""Methods that exchange predictions or prototypes instead of weights, so that clients' models may differ."""
