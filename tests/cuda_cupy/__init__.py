"""Tests of the CUDA device."""
