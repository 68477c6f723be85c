"""Directed graphs over names and over positions."""

from jbn._graph.dag import DAG, d_connected, with_ancestors, with_descendants
from jbn._graph.names import Names, as_names, disjoint, known, spelled, spelled_names
from jbn._graph.pdag import PDAG, with_meek_rules
from jbn._graph.relevance import ancestral_set, requisite
from jbn._graph.text import parse_paths
from jbn._graph.undirected import Edge, Graph, checked_edges
