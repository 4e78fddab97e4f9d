"""Plots and checks of records and models."""
