// Reading a maximising assignment back from a filled workspace.
//
// Variables are chosen in the reverse of their elimination, each given those before it, so that ties still give one
// consistent assignment.

#pragma once

#include "results.h"

namespace jbn {
namespace {

template <class S>
class Backtracker {
  using V = typename S::Lanes;

 public:
  explicit Backtracker(const Tile<S>& tile) : tile_(tile), states_(program_.maximized.size) {}

  // Writes the value and the states of each case, unless an earlier slice gave it a better one.
  void write(std::size_t slice) {
    for (std::size_t lane = 0; lane < tile_.count; ++lane) {
      const double log_total = log_of(entry(program_.root, 0, lane), 0) + tile_.log_factors[lane];
      if (slice > 0 && !(log_total > best_[lane] || std::isnan(log_total))) continue;
      best_[lane] = log_total;
      set_number(tile_.job.value, 0, tile_.cases[lane], log_total);
      std::fill(states_.begin(), states_.end(), 0);
      for (const Choice& choice : program_.choices) choose(choice, lane);
      for (std::size_t i = 0, rest = slice; i < program_.sliced.size; rest /= program_.sliced[i], i += 2) {
        if (program_.sliced[i + 1] != kNone) states_[program_.sliced[i + 1]] = rest % program_.sliced[i];
      }
      std::copy(states_.begin(), states_.end(), tile_.job.gradient.template row<Word>(tile_.cases[lane]));
    }
  }

 private:
  JBN_INLINE Wide<double> entry(Word tensor, Word index, std::size_t lane) const {
    if (index == kNone) return {0, kExponentOfZero};
    return normalized(tile_.widened(tile_.entries(tensor)[index], lane_of(tile_.ranges[tensor].exponent, lane), lane));
  }

  // Where an operand's entries for the states of `variable` start, and how far apart they are.
  JBN_INLINE std::pair<std::size_t, std::size_t> locate(const Operand& operand, Word variable) const {
    std::size_t start = 0, stride = 0;
    for (std::size_t i = 0; i < operand.axes.size; i += 2) {
      if (operand.axes[i] == variable) {
        stride += operand.axes[i + 1];
      } else {
        start += std::size_t{states_[operand.axes[i]]} * operand.axes[i + 1];
      }
    }
    return {start, stride};
  }

  void choose(const Choice& choice, std::size_t lane) {
    const auto a = locate(choice.a, choice.variable), b = locate(choice.b, choice.variable);
    Wide<double> best{0, kExponentOfZero};
    for (Word state = 0; state < program_.maximized[choice.variable]; ++state) {
      const Wide<double> product = entry(choice.a.tensor, choice.a.entries[a.first + state * a.second], lane) *
                                   entry(choice.b.tensor, choice.b.entries[b.first + state * b.second], lane);
      const double top = larger(product.exponent, best.exponent);
      if (aligned(product, top) > aligned(best, top)) {
        best = product;
        states_[choice.variable] = state;
      }
    }
  }

  const Tile<S>& tile_;
  const Program& program_ = tile_.program;
  std::vector<Word> states_;
  double best_[kLanes<V>] = {};
};

}  // namespace
}  // namespace jbn
