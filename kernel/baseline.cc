// The workers for any processor, with the 16-byte vectors of SSE2 and NEON.

#include "worker.h"

const jbn::InstructionSet jbn::kBaseline{"baseline", 16, jbn::make_worker<16>};
