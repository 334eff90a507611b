"""The parts of `benchmarks.sweep`."""
