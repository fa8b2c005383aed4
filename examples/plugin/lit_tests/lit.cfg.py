import lit.formats

config = globals()["config"]
config.name = "shrinkage"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
