"""Reading and writing table files, as streams of text cells."""
