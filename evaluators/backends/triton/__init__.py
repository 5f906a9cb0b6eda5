"""The Triton back end. It also takes whatever the CUDA back end does."""
