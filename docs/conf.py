"""Sphinx's settings for the manual. `make docs` builds it."""

import crosswire

project, release = "Crosswire", crosswire.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]

html_theme, html_title, html_show_copyright = "furo", "Crosswire", False
myst_heading_anchors = 4
default_role = "code"

autodoc_default_options = {"members": True}
autodoc_preserve_defaults = True
autodoc_typehints = "none"
