"""Functions from graph to graph, which `compiled.optimize` runs in order."""
