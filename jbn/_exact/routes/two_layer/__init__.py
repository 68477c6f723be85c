"""One concrete case on a two-layer network: independent causes, and findings that are noisy-ORs of them."""
