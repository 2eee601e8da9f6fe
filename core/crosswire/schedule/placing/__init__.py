"""The pass that chooses devices, and the predictions that it rests on."""
