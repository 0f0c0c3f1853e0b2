"""A report in words, as a page and as a file."""
