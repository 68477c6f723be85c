"""`.json` files. Reading and writing start in `file.py`, and each other module handles one part of the format."""
