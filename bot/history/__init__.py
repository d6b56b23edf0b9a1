"""What the store's results say over time: series, their changes, and alerts."""
