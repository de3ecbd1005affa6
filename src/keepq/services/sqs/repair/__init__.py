"""What an operator does with stored messages: search, group, redrive, edit and delete."""
