"""Holds the suite `trained`: published weights, and inputs that mean something to them. Start with rows.py."""
