"""One table type, from delimited text, Markdown, JSON, workbooks, Parquet and DataFrames."""
