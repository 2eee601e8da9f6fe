"""From a finished graph to the steps of each call: memory, recordings and threads."""
