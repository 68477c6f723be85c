// A lowered program, as jbn/_engine/lowering/bytecode.py writes it. Once loaded, each of its indices is in bounds.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

namespace jbn {

using Word = std::uint32_t;

// In place of an index: an entry that is always zero, or an indicator that has no column.
constexpr Word kNone = 0xFFFFFFFF;

enum class Source : std::uint8_t { kNothing, kIndicators, kWeights, kTables };

inline void require(bool holds, const char* fault) {
  if (!holds) throw std::invalid_argument(fault);
}

inline Source source_of(std::int64_t number) {
  require(number >= 0 && number <= static_cast<int>(Source::kTables), "there is no such source");
  return static_cast<Source>(number);
}

struct Words {
  const Word* data = nullptr;
  std::size_t size = 0;

  const Word* begin() const { return data; }
  const Word* end() const { return data + size; }
  Word operator[](std::size_t i) const { return data[i]; }
};

// The slots of the entries that are stored. Tables count theirs apart, since all cases may share them.
struct Tensor {
  std::size_t slot, length;
  bool is_table;
};

struct Indicator {
  Word tensor, column;
};

struct Weight {
  Word tensor, start;
  bool is_log;
};

enum class Form : std::uint8_t { kPackedTerms, kTerms, kDense };

// out = a * b, summed or maximised. Only `a` can be a table, and only in a sum.
//
// A term table is a list of runs: the number of terms to a sum, the number of sums, and then for each sum its entry of
// `out` and each term's entries of `a` and `b`. Those are two words, or if packed the low and high halves of one.
//
// A dense step is out[s, r, c] = a[s, r, :] * b[s, c, :]. It has the sizes of those four axes, and then for each place
// along each axis what that adds to the entries of `a`, `b` and `out`.
struct Step {
  Word out, a, b;
  Form form;
  bool maximizes;
  Words indices;
  std::size_t num_terms;
};

// The derivative of the total in one leaf.
struct Output {
  Word leaf, adjoint;
  Words entries;
  bool is_log;
};

// A tensor that a variable was maximised out of. `axes` are pairs of a maximised variable and its stride in `entries`.
struct Operand {
  Word tensor;
  Words entries, axes;
};

struct Choice {
  Word variable;
  Operand a, b;
};

struct Program {
  std::vector<Word> words;

  Source wrt = Source::kNothing;
  std::uint64_t budget = 0;
  std::size_t num_slots = 0, num_targets = 0;
  std::vector<Tensor> tensors;  // The first is the constant 1.
  std::vector<Indicator> indicators;
  std::vector<Weight> weights;
  std::vector<Word> tables;
  Words parameters;  // For each slot of the tables, its place in the flat array.
  Words rows;        // Pairs of a number of rows and their length, if the kernel is to normalise the flat array.
  std::vector<Step> steps;
  Word root = 0;
  std::vector<Output> outputs;
  Words positions;  // For each entry of the outputs, its place in a gradient in the tables.
  Words maximized;  // The number of states of each maximised variable.
  std::vector<Choice> choices;
  Words sliced;  // Pairs of a number of states, and the variable's place among the maximised ones or kNone.
  Words zeros;   // Pairs of a start and a length: the entries of the flat array that are taken to be zero.
  std::unique_ptr<const Program> fallback;  // For when they are not.

  // The least widths of the inputs, and the width of the outputs.
  std::size_t num_columns = 0, num_weights = 0, num_parameters = 0, num_target_entries = 0, num_outputs = 0;
  std::size_t num_slices = 1, num_terms = 0, longest_sum = 0;
  bool has_logs = false;
};

// Copies and validates a program, unless one with the same digest was loaded lately. Throws std::invalid_argument.
std::shared_ptr<const Program> load(Words words);

void forget_programs();

}  // namespace jbn
