"""What people see of a server: its pages, its metrics, and the API that commands use."""
