"""Networks, factors and data: the layer that knows names and labels."""
