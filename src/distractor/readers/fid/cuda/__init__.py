"""The fast FiD engine's operators on a CUDA GPU: Triton kernels, and matrix products on tensor cores."""
