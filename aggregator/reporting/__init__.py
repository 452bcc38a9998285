"""The parts of a report, its pages and the live dashboard. `aggregator/report.py` gathers the figures."""
