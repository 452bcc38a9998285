"""Measuring a device's time, memory, energy and temperature."""
