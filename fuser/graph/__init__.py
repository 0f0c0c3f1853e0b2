"""The working graph: queries, operator tables, names, editing and shapes."""
