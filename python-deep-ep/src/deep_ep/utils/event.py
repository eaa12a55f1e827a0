"""The events, where callers of DeepEP 2 import them from."""

from deep_ep._events import EventHandle, EventOverlap

__all__ = ["EventHandle", "EventOverlap"]
