"""The HTTPS transport, which a coordinator and an edge share: instructions go out, and checked replies come in."""
