"""Learning a network's parameters from data. Each folder exports its own names."""
