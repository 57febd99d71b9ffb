# `make docs` builds this into site/. docs/site_layout.py chooses the files, and puts them in order.
site_name: aiida-msml
strict: true
use_directory_urls: false  # so that the site opens from disk
hooks: [docs/site_layout.py]

theme:
  name: readthedocs
  highlightjs: false  # it would load from another site

validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
