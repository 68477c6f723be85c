"""Model files."""

from jbn._io.files import model_path, model_text, read, read_evidence, write, write_evidence
from jbn._io.forgetting import arcs_text, forgotten_arcs, remembered_arcs
from jbn._io.parameters import check_parameters
