// The workspace of one tile of cases, and the pass through the program that fills it.

#pragma once

#include "steps.h"

namespace jbn {
namespace {

template <class S>
struct Tile {
  using V = typename S::Lanes;
  using Number = typename S::Number;
  using Shared = typename S::Shared;

  const Job& job;
  const Program& program = *job.program;
  const bool shares_tables = !job.is_grouped();

  Memory workspace{program.num_slots * sizeof(Number)};
  Memory tables{program.parameters.size * (shares_tables ? sizeof(Shared) : sizeof(Number))};
  Memory range_memory{program.tensors.size() * sizeof(Range<V>)};
  Range<V>* const ranges = range_memory.as<Range<V>>();

  std::size_t cases[kLanes<V>] = {};  // The last one is repeated in the lanes beyond `count`.
  std::size_t count = 0;
  Doubt<V> doubt;
  double log_factors[kLanes<V>] = {};  // The log of what the total is still to be multiplied by.

  explicit Tile(const Job& given) : job(given) {
    std::memset(static_cast<void*>(ranges), 0, program.tensors.size() * sizeof(Range<V>));
  }

  JBN_INLINE Number* entries(Word tensor) const { return workspace.as<Number>() + program.tensors[tensor].slot; }

  // Returns false if the tile has no results: it was stopped, or all its cases are doubtful.
  bool run_steps(const Flag& should_stop) {
    constexpr std::size_t kLongStep = 1 << 14;
    for (const Step& step : program.steps) {
      if (step.num_terms >= kLongStep && (is_all_doubtful() || should_stop())) return false;
      const Tensor& a = program.tensors[step.a];
      if (a.is_table && shares_tables) {
        run_step<false>(step, tables.as<Shared>() + a.slot);
      } else if (!step.maximizes) {
        run_step<false>(step, (a.is_table ? tables : workspace).template as<Number>() + a.slot);
      } else if constexpr (!S::kIsDual && sizeof(Real<V>) == 8) {
        run_step<true>(step, entries(step.a));
      }
    }
    return true;
  }

  // An entry in the lanes `D`, which are float64 and start at lane `first`.
  template <class D>
  JBN_INLINE auto widened(const Number& entry, D exponent, std::size_t first) const {
    if constexpr (S::kIsDual) {
      using Part = Wide<D>;
      return Dual<Part>{widened_part(entry.value, exponent, first), widened_part(entry.tangent, exponent, first)};
    } else {
      return widened_part(entry, exponent, first);
    }
  }

  template <class D>
  JBN_INLINE static D some_lanes(const V& x, std::size_t first) {
    return convert<D>(read<Vector<Real<V>, kLanes<D>>>(reinterpret_cast<const Real<V>*>(&x) + first));
  }

 private:
  template <class D>
  JBN_INLINE static Wide<D> widened_part(const V& x, D exponent, std::size_t first) {
    return {some_lanes<D>(x, first), exponent};
  }

  template <class D>
  JBN_INLINE static Wide<D> widened_part(const Wide<V>& x, D /*exponent*/, std::size_t first) {
    return {some_lanes<D>(x.mantissa, first), some_lanes<D>(x.exponent, first)};
  }

  template <bool kMaximizes, class A>
  JBN_INLINE void run_step(const Step& step, const A* a) {
    StepRunner<S, A, kMaximizes>::run(step, a, entries(step.b), entries(step.out), ranges, doubt);
  }

  bool is_all_doubtful() const {
    bool all = true;
    for (std::size_t lane = 0; lane < count; ++lane) all &= doubt.holds_in(lane);
    return all;
  }
};

}  // namespace
}  // namespace jbn
