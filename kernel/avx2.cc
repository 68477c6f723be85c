// The workers for processors that have AVX2.

#ifdef __x86_64__

#include "standard.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "worker.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const jbn::InstructionSet jbn::kAvx2{"avx2", 32, jbn::make_worker<32>};

#endif
