"""What happens in a call: the threads, the memory and the table of steps."""
