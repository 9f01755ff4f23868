"""Executing runs on Ray."""
