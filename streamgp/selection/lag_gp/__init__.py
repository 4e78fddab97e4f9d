"""The ML-II search for the structure of a lag GP."""
