"""Ops on tensors of strings."""

from xrelay.dialects.ops.strings import FullMatch, StringConcat, StringNormalize, StringSplit
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports


@exports("string.concat")
def concat(site: Site, spec: StringConcat, lhs: Tensor, rhs: Tensor) -> Tensor:
    return site.op("StringConcat", lhs, rhs)


@exports("string.split")
def split(site: Site, spec: StringSplit, data: Tensor) -> list[Tensor]:
    maxsplit = spec.maxsplit if spec.maxsplit >= 0 else None
    return site.ops("StringSplit", 2, data, delimiter=spec.delimiter or None, maxsplit=maxsplit)


@exports("string.normalize")
def normalize(site: Site, spec: StringNormalize, data: Tensor) -> Tensor:
    return site.op(
        "StringNormalizer",
        data,
        stopwords=spec.stopwords or None,
        case_change_action=spec.case.upper(),
        is_case_sensitive=int(spec.is_case_sensitive),
    )


@exports("string.full_match")
def full_match(site: Site, spec: FullMatch, data: Tensor) -> Tensor:
    return site.op("RegexFullMatch", data, pattern=spec.pattern)
