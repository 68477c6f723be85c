"""Networks made from another: with other nodes, names, edges or states, or with variables summed out."""
