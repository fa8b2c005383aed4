"""The numpy interpreter."""
