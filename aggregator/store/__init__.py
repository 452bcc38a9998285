"""What the aggregator keeps on disk. All of its SQL is here."""
