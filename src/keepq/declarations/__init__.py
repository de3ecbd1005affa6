"""Resources that a file declares."""
