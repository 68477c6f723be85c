// One call of the kernel, and what the driver asks of the code for an instruction set.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "program.h"

namespace jbn {

enum class Type : std::uint8_t { kInt8, kInt16, kInt32, kFloat32, kFloat64, kOther };

// A matrix, or a vector as one row. Strides are in elements, and only codes may have any but the usual ones.
struct Array {
  void* data = nullptr;
  Type type = Type::kOther;
  std::size_t rows = 0, columns = 0;
  std::ptrdiff_t row_stride = 0, column_stride = 1;

  template <class T>
  T* row(std::size_t index) const {
    return static_cast<T*>(data) + static_cast<std::ptrdiff_t>(index) * row_stride;
  }
};

// `Task` in jbn/_engine/task.py says what is computed. With several rows of tables, the cases fall into that many equal
// groups, each with its own tables, and its own direction and gradient in them.
struct Job {
  const Program* program = nullptr;
  Source along = Source::kNothing;
  Array tables, weights, codes, scale, direction, value, gradient;

  std::size_t num_cases() const { return codes.rows; }
  bool is_grouped() const { return tables.rows > 1; }
  std::size_t group_of(std::size_t index) const { return index / (codes.rows / tables.rows); }
};

// Each case runs in the first of these that has the range for it.
enum class Arithmetic : std::uint8_t { kFloat32, kFloat64, kWide };

using Flag = std::function<bool()>;

// What one thread needs to run cases in one arithmetic.
class Worker {
 public:
  virtual ~Worker() = default;

  // Writes the results of some cases, and sets `is_doubtful` for those that may have left the range. The gradient in
  // shared tables is added to `sums`, which has a place for each entry of the program's outputs.
  virtual void run(const std::size_t* cases, std::size_t count, std::uint8_t* is_doubtful, double* sums) = 0;
};

struct InstructionSet {
  const char* name;
  std::size_t vector_bytes;
  // The worker gives up once `should_stop`.
  std::unique_ptr<Worker> (*make_worker)(const Job& job, Arithmetic arithmetic, Flag should_stop);
};

extern const InstructionSet kBaseline, kAvx2, kAvx512;

// One case at a time in float64, which takes the least memory.
extern const InstructionSet kScalar;

// Those that this processor has, the widest first.
std::vector<const InstructionSet*> instruction_sets();

// The widest is used unless this names another.
void use_instruction_set(const std::string& name);

struct Threads {
  std::size_t count;
  std::function<void(std::function<void()>)> start;
  Flag is_interrupted;  // Only the calling thread asks.
};

// Checks the arrays against the program, and fills `value` and `gradient`.
void run(Words program, Job job, const Threads& threads);

// The handler that XLA's foreign function interface calls.
void* xla_handler();

}  // namespace jbn
