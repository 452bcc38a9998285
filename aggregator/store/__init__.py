"""What the aggregator keeps on disk. All of its SQL is here, behind typed methods.

`database.py` opens a run as a `Store`, whose attributes are the classes in `tables/`.
"""
