"""The stream: the block grid, bad values, and for each output a pool of predictors."""
