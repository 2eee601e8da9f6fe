# The plugins are installed by tests/plugins/test_examples.py, and not imported from here.
collect_ignore = ["plugins"]
