"""The model interface, and the families behind it."""
