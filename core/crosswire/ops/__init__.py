"""The rules of every op, by family: checks, result types, cost, and how a library is called."""
