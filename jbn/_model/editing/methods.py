"""The methods of a `Network` that make another from it."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from jbn._arrays import AnyArray
from jbn._graph import Names
from jbn._model.base import invalid_with
from jbn._model.editing import edges, renaming, states, summing_out
from jbn._model.editing.nodes import listed, with_nodes
from jbn._model.node import Node
from jbn._model.parts import NetworkParts


class Editing:
    """A base of `Network`."""

    @property
    def _parts(self) -> NetworkParts:
        raise NotImplementedError

    @property
    def _is_invalid(self) -> AnyArray:
        return self._parts.is_invalid

    @classmethod
    def _of(cls, parts: NetworkParts) -> Self:
        raise NotImplementedError

    def _derived(self, parts: NetworkParts) -> Self:
        return invalid_with(self, self._of(parts))

    def with_nodes(self, nodes: Node | Iterable[Node]) -> Self:
        """Return a copy with these nodes. Each replaces the variable of its name, or else goes last.

        A replaced node may have other parents. If it has other states, its children must be replaced too.

        >>> import jbn
        >>> slip = Node("Slip", jbn.Table([[1, 0], [0.7, 0.3]]), parents=["Wet"], states=["no", "yes"])
        >>> jbn.examples.sprinkler().with_nodes([slip]).variables
        ('Cloudy', 'Sprinkler', 'Rain', 'Wet', 'Slip')
        """
        return self._of(with_nodes(self._parts, listed([nodes] if isinstance(nodes, Node) else nodes, "with_nodes")))

    def without(self, variables: Names) -> Self:
        """Return the network of the other variables, with these summed out. Their joint distribution is unchanged.

        Only their children get new CPDs, as in Shachter's arc reversal, and no edge is added that could be left out.
        Tables are summed, and linear Gaussians integrated. A variable with no descendant left may be of any kind.
        What has no closed form raises `ArgumentError`, and what would be too large `IntractableError`.

        >>> import jbn
        >>> jbn.examples.sprinkler().without("Cloudy").dag
        DAG({'Sprinkler': (), 'Rain': ('Sprinkler',), 'Wet': ('Sprinkler', 'Rain')})
        """
        return self._derived(summing_out.without(self._parts, variables))

    def rename(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy in which variables have other names, given as `{old: new}`. Two may be swapped."""
        return self._of(renaming.renamed(self._parts, mapping))

    def rename_states(self, mapping: Mapping[str, Any]) -> Self:
        """Return a copy with other labels, given for each variable as `{old: new}` or as a list of all of them.

        >>> import jbn
        >>> jbn.examples.sprinkler().rename_states({"Rain": ["no", "yes"]}).states("Rain")
        ('no', 'yes')
        """
        return self._of(renaming.with_states_renamed(self._parts, mapping))

    def with_edge(self, parent: str, child: str) -> Self:
        """Return a copy in which `child` has one more parent, which it ignores. The distribution is unchanged.

        Rows are repeated for a discrete parent, and a numeric one has the weight 0.
        """
        return self._derived(edges.with_edge(self._parts, parent, child))

    def without_edge(self, parent: str, child: str, *, at: object = None) -> Self:
        """Return a copy without an edge, in which `child` is averaged over `parent` given its other parents.

        That is the nearest CPD in KL divergence, which a fit to endless draws of this network would give. With `at`,
        a label or a number, the child instead behaves as it did at that value of the parent.

        >>> import jbn
        >>> jbn.examples.sprinkler().without_edge("Cloudy", "Rain")["Rain"]
        Table for Rain
        0    1
        0.5  0.5
        """
        return self._derived(edges.without_edge(self._parts, parent, child, at))

    def with_state(self, variable: str, state: object, *, like: object = None, share: float = 0.0) -> Self:
        """Return a copy in which a variable has one more state, which by default has probability 0.

        It takes `share` of the probability of the state `like`, and the children get copies of their rows for `like`.
        With no `like` it takes that share of every state, and the children get the unweighted mean of their rows.
        """
        return self._derived(states.with_state(self._parts, variable, state, like, share))

    def without_state(self, variable: str, state: object) -> Self:
        """Return a copy without a state. The variable's rows are renormalised, and its children lose theirs for it.

        A row that has all its probability on that state raises `ModelError`.
        """
        return self._derived(states.without_state(self._parts, variable, state))
