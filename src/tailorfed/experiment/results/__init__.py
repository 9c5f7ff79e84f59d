"""A finished run: its scores, its report and each client's predictor."""
