"""jbn beside pyAgrum and pgmpy. Run `python -m benchmarks --help` from the root of the repository."""

import os

# Measurements run in processes of their own, and by default the first to touch a GPU takes most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
