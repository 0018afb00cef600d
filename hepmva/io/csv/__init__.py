"""CSV and TSV files: dialect detection, block parsing with pandas, and random access to the rows."""
