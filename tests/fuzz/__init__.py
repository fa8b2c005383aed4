"""The differential fuzzer: every way to run a generated program must give the same result.

`kinds.py` says what is generated and checked, `stages.py` what a module goes through, and
`judging.py` when two results are the same. The other modules are generators.
"""
