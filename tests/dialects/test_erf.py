import numpy as np
from scipy.special import erf

from xrelay.dialects.ops.elementwise import Erf


@np.errstate(over="ignore")
def test_float32_erf_is_within_four_ulp():
    x = np.concatenate([np.linspace(-9, 9, 100_001), np.logspace(-37, 38, 10_000)]).astype("f")
    exact = erf(x.astype(np.float64))
    found = Erf().compute(x)
    assert found.dtype == np.float32
    assert (np.abs(found - exact) <= 4 * np.spacing(np.abs(exact).astype("f"))).all()


def test_float32_erf_keeps_special_values():
    x = np.float32([np.inf, -np.inf, -0.0, np.nan])
    assert Erf().compute(x).tobytes() == np.float32([1, -1, -0.0, np.nan]).tobytes()


def test_erf_of_a_scalar():
    for x in (np.float32(0.5), np.array(0.5, np.float32)):
        np.testing.assert_allclose(Erf().compute(x), erf(0.5), rtol=1e-6)
