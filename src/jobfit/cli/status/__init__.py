"""Draws `jobfit status`. Each table's columns are declared beside the function that fills its rows.

`header` draws the lines at the top, and `overview` the tables of a plain `status`. `jobs` draws the list of
jobs, and one job's details. `view` chooses among them.
"""
