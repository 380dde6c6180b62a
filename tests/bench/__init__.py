"""The benchmark and the demo. docs/performance.md gives the method."""
