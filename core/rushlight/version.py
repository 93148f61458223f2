"""The version of the core."""

__version__ = "0.1.0"

# The toolkits that PyTorch was built with. Ours are a plugin's business, and found when it runs.
cuda = hip = xpu = None
