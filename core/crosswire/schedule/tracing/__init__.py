"""From a function to a graph, and what must stay true for that graph to hold."""
