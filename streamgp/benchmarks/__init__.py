"""Published protocols and simulated plants."""
