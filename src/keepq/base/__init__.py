"""Values and rules that the rest of keepq shares. Nothing here does I/O."""
