"""Watch a plant against a model that no longer learns."""

from streamgp.monitoring.monitor import FALSE_ALARM_RATE, Monitor, Status

__all__ = ["FALSE_ALARM_RATE", "Monitor", "Status"]
