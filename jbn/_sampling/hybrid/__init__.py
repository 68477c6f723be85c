"""The kernel of a network with continuous variables. The particle filter uses it for any network."""
