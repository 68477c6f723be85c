"""What other packages of jbn use of this one, beyond its public names."""

from jbn.causal._interventions import uniform_root
