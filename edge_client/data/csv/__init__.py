"""Reading CSV files as people and loggers write them."""
