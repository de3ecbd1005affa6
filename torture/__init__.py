"""Real servers under faults, and a checker that judges what their clients saw."""
