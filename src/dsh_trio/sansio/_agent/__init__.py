"""Agents on top of the wire: sessions, runs, calls into Python, and restarts."""
