"""The one graph type, and the tracer that records operators into it."""
