"""Sphinx's settings. The source is the whole repository, so that links are the same in the site and in a git viewer."""

from importlib import metadata

project = "scspatialde"
release = metadata.version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "tutorials/*.ipynb"]
exclude_patterns = [".*", "site", "docs/_templates"]
templates_path = ["_templates"]

autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_google_docstring = False
# The docstrings' "Returns" are prose, where napoleon would expect a type.
napoleon_custom_sections = [("Returns", "notes_style")]

myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
# A tool's first call compiles it.
nb_execution_timeout = 300
nb_output_stderr = "remove"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_extra_path = ["redirect"]
