"""The second step of the data path: dividing each client's rows into training, validation and test rows."""
