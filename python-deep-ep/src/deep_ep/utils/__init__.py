"""The events, where callers of DeepEP V1 import them from."""

from deep_ep._events import EventHandle, EventOverlap

__all__ = ["EventHandle", "EventOverlap"]
