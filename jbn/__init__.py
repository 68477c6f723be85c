from jbn._io.files import read, write
