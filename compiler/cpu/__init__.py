"""The CPU back end: explicit SIMD, packed weights, and a table of steps walked by threads."""
