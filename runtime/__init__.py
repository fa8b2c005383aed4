"""The numpy interpreter, and the cores and threads that the layers above work with."""
