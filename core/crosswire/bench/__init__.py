"""Times Crosswire beside whichever peers are installed, in one run."""
