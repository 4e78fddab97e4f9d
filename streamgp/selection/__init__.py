"""Model selection: data in, fitted members out."""
