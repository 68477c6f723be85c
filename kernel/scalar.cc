// The workers that take one case at a time.

#include "worker.h"

namespace jbn {
namespace {

std::unique_ptr<Worker> scalar_worker(const Job& job, Arithmetic arithmetic, Flag should_stop) {
  return std::unique_ptr<Worker>(float64_worker<double>(job, arithmetic == Arithmetic::kWide, std::move(should_stop)));
}

}  // namespace

const InstructionSet kScalar{"scalar", sizeof(double), scalar_worker};

}  // namespace jbn
