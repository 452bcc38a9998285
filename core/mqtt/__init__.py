"""The connection to an MQTT broker, and what is needed to make it."""
