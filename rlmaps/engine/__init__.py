"""The likelihood and the simulator on many lanes at once, by either of two back ends."""
