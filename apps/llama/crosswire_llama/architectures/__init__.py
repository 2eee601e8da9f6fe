"""What each architecture is made of, from the settings in its files."""
