"""How large a model file may be. Each limit is far above any published network."""

MAX_BYTES = 2**28
"""After decompression."""

MAX_ENTRIES = 2**27
"""Of all the tables together. A `default` row can make a short file declare any number."""

MAX_PARENTS = 50

MAX_DEPTH = 100
"""Of brackets or elements inside one another."""

MAX_ELEMENTS = 2**21
"""Of an XML file."""
