"""Arrays that are cut over several devices."""
