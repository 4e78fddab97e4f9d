"""State-space models of one output, fitted to the simulation error."""
