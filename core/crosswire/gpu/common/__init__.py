"""What the kernels of several families are built from."""
