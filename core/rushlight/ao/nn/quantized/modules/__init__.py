"""Where saved models look for the parts of a quantized layer."""
