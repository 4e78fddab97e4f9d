"""The budgeted sparse Gaussian process: active set, posterior and prediction."""
