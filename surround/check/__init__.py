"""Finding what is wrong with a dataset before a model meets it."""
