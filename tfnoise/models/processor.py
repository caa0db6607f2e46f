"""What this CPU's vector units can do. NumPy knows, though through no public call."""

from numpy._core._multiarray_umath import __cpu_features__

HAS_BFLOAT16 = bool(__cpu_features__.get("AVX512BF16"))
HAS_NARROW_VECTORS = bool(__cpu_features__.get("AVX2") and not __cpu_features__.get("AVX512F"))
