"""The public functions, by topic. `crosswire` and its submodules export them."""
