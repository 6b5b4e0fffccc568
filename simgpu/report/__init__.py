"""Draws plain records (traces, findings, residency) as text, JSON and HTML."""
