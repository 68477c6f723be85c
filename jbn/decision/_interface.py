"""What other packages of jbn use of this one, beyond its public names."""

from jbn.decision._diagram import known_at
