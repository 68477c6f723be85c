"""The work of each command. `signatures.py` has their flags."""
