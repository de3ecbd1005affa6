"""AWS's wire protocols, driven by typed shapes. Nothing here does I/O."""
