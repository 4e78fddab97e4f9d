"""ML-II inside the stream: kept stretches, the structure search, when to refit."""
