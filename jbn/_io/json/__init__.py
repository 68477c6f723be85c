"""`.json` files. `file.py` is the way in, and the other files each hold one part of the format."""
