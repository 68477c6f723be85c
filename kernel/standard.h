// All that the vector code includes. It is read before an instruction set is switched on, so that no inline function
// of the standard library is compiled for a processor that may lack it.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "allocation.h"
#include "job.h"

#define JBN_INLINE inline __attribute__((always_inline))
#define JBN_UNROLL _Pragma("GCC unroll 16")
