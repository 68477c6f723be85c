"""Conversion to and from the objects of pgmpy, pyAgrum and networkx.

>>> import jbn
>>> from_pgmpy(to_pgmpy(jbn.examples.student())).parents("Grade")
('Intelligence', 'Difficulty')
"""

from jbn.convert._from_pgmpy import from_pgmpy
from jbn.convert._networkx import from_networkx, to_networkx
from jbn.convert._pyagrum import from_pyagrum, to_pyagrum
from jbn.convert._to_pgmpy import to_pgmpy

__all__ = ["from_networkx", "from_pgmpy", "from_pyagrum", "to_networkx", "to_pgmpy", "to_pyagrum"]
