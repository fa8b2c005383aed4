"""Readers and writers of models, programs and pictures."""
