"""The tables of the report and the command line, and their output formats."""
