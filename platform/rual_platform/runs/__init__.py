"""What identifies a run, and what it reports while it executes."""
