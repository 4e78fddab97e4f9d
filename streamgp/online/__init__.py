"""The stream: the block grid, retained segments, bad values and change."""
