"""Who is calling, what they may do, and the keys that encrypt what is stored."""
