"""GeNIe's XDSL."""
