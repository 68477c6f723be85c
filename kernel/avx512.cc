// The workers for processors that have AVX-512.

#ifdef __x86_64__

#include <immintrin.h>

#include "standard.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512vl")
#endif

namespace jbn {
namespace {

using Floats = float __attribute__((vector_size(64)));
using Doubles = double __attribute__((vector_size(64)));

// From the general forms in numbers.h, GCC makes a comparison and a blend here, which take three times as long.
JBN_INLINE Floats smaller(Floats a, Floats b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }
JBN_INLINE Floats larger(Floats a, Floats b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
JBN_INLINE Doubles smaller(Doubles a, Doubles b) { return _mm512_maskz_min_pd(0xFF, a, b); }
JBN_INLINE Doubles larger(Doubles a, Doubles b) { return _mm512_maskz_max_pd(0xFF, a, b); }

}  // namespace
}  // namespace jbn

#include "worker.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const jbn::InstructionSet jbn::kAvx512{"avx512", 64, jbn::make_worker<64>};

#endif
