"""Threads, CPU count, numba options and cache, SIMD primitives, and the executor interface."""
