"""The figures and tables of a paper on a prediction model. Each is in the report, and can be saved as SVG or CSV."""
