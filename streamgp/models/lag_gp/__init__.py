"""The lag GP: a sparse Gaussian process on lag windows."""
