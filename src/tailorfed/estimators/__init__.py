"""Estimators for scikit-learn, which train a model for each client."""

from tailorfed.estimators.estimators import FederatedClassifier, FederatedRegressor

__all__ = ["FederatedClassifier", "FederatedRegressor"]
