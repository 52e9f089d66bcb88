"""Running several workloads on one GPU at once: overlap and Placement."""
