"""Parsers for the files that people save: JSON, XML, YAML, tables, pickles and numbers."""
