"""The converters of ONNX's ops, by family. Importing this package registers them."""

from xrelay.formats.importing import import_submodules

import_submodules(__name__)
