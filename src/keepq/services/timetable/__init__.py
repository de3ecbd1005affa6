"""When schedules and scheduled rules are due, and the one job that fires them."""
