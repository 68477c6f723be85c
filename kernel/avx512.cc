// The workers for processors that have AVX-512.

#ifdef __x86_64__

#include "standard.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512vl")
#endif

#include "worker.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const jbn::InstructionSet jbn::kAvx512{"avx512", 64, jbn::make_worker<64>};

#endif
