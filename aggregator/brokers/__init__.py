"""The brokers that the aggregator can run: Mosquitto, and an embedded one."""
