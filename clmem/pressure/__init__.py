"""What happens when memory is short: the steps that make room, and the error."""
