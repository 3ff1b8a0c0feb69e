"""Whole images: filtering them, and putting patches back together."""
