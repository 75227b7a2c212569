"""An evaluation for people: in words, and as a page. Only `page` and `charts` need Matplotlib."""
