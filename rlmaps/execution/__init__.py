"""Running one-subject functions on many subjects: SIMD lanes, chunks and threads."""
