"""How stored tensors become those that the layers load."""
