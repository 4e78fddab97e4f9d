"""Model families, the interface that they share, and their ensemble."""
