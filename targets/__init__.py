"""The back ends that ship with xrelay."""
