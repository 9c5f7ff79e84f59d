"""Training some or all of a device's layers on its edge."""
