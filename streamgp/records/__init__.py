"""Records: checking signals, lag windows, gaps, reading files."""
