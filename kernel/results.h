// From a filled workspace to values and gradients. This is in float64, whatever the lanes of the program were.

#pragma once

#include "tile.h"
#include "transposing.h"

namespace jbn {
namespace {

template <class V>
JBN_INLINE double log_of(Wide<V> x, std::size_t lane) {
  constexpr double kNatsPerBit = 0.6931471805599453;
  return std::log(lane_of(x.mantissa, lane)) + lane_of(x.exponent, lane) * kNatsPerBit;
}

// Divides by a total.
template <class D>
class Divider {
 public:
  JBN_INLINE explicit Divider(Wide<D> total) : inverse_(1 / total.mantissa), exponent_(total.exponent) {}
  JBN_INLINE explicit Divider(Dual<Wide<D>> total) : Divider(total.value) { slope_ = (*this)(total.tangent); }

  // For numbers that all have this exponent. The shift takes two factors, since it may be beyond the range of one.
  JBN_INLINE auto at(D exponent) const {
    const D shift = exponent - exponent_, part = clamped(shift, -1021, 1023);
    const D first = inverse_ * power_of_two(part), second = power_of_two(clamped(shift - part, -1023, 1023));
    return [first, second](Wide<D> x) { return x.mantissa * first * second; };
  }

  JBN_INLINE D operator()(Wide<D> x) const { return at(x.exponent)(x); }

  // The derivative of the quotient.
  JBN_INLINE D operator()(Dual<Wide<D>> x) const { return (*this)(x.tangent) - (*this)(x.value) * slope_; }

  // The derivative of the log of the total.
  JBN_INLINE D slope() const { return slope_; }

 private:
  D inverse_, exponent_, slope_{};
};

template <class S>
class Results {
  using V = typename S::Lanes;
  using D = Vector<double, std::max<std::size_t>(1, sizeof(V) / sizeof(double))>;
  using Total = typename S::template WithTangent<Wide<D>>;
  static constexpr std::size_t kHeld = 64;

 public:
  explicit Results(const Tile<S>& tile) : tile_(tile) {}

  // Totals are added before they are divided, so a slice whose own total is zero still gives its derivatives.
  void add_slice(bool is_first) {
    auto* sum = slice_sums_.as<Total>();
    const auto add = [&](Total x) {
      *sum = is_first ? normalized(x) : normalized(*sum + normalized(x));
      ++sum;
    };
    add(entries_of(program_.root, 0)(0));
    for (const Output& output : program_.outputs) {
      const auto adjoint = entries_of(output.adjoint, 0);
      for (const Word entry : output.entries) add(adjoint(entry));
    }
  }

  void write(double* sums) {
    sums_ = sums;
    if constexpr (kLanes<V> > kLanes<D>) {
      if (program_.wrt == Source::kTables && tile_.shares_tables) return add_both_halves();
    }
    for (std::size_t first = 0; first < tile_.count; first += kLanes<D>) write_derivatives(write_values(first));
  }

 private:
  // The lanes `D` of a tile from `first` on.
  struct Part {
    std::size_t first;
    Divider<D> divide;
    D counts;  // Zero for a case whose derivatives are all to be zero.
    D scale;

    JBN_INLINE D scaled(D derivative) const { return counts == 0 ? D{} : derivative * scale; }
  };

  JBN_INLINE auto entries_of(Word tensor, std::size_t first) const {
    const D exponent = Tile<S>::template some_lanes<D>(tile_.ranges[tensor].exponent, first);
    return [&tile = tile_, entries = tile_.entries(tensor), zero = &zero_, exponent, first](Word entry) {
      return tile.widened(entry == kNone ? *zero : entries[entry], exponent, first);
    };
  }

  Part write_values(std::size_t first) {
    const bool is_sliced = program_.num_slices > 1;
    const Total root = is_sliced ? *slice_sums_.as<Total>() : normalized(entries_of(program_.root, first)(0));
    const Divider<D> divide(root);
    const D faults = read<D>(tile_.log_factors + first) * 0;  // NaN where the tables are invalid.
    for (std::size_t lane = 0; lane < kLanes<D>; ++lane) {
      const bool is_sound = first + lane < tile_.count && !tile_.doubt.holds_in(first + lane);
      rows_[lane] = is_sound ? tile_.cases[first + lane] : job_.num_cases();
      if (!is_sound) continue;
      const double log_total = log_of(value_of(root), lane) + tile_.log_factors[first + lane];
      const double slope = lane_of(value_of(root).mantissa, lane) == 0 ? 0 : lane_of(divide.slope(), lane);
      set_number(job_.value, 0, rows_[lane], S::kIsDual ? slope + lane_of(faults, lane) : log_total);
    }
    const D is_sound = by_lane<D>([&](std::size_t lane) { return rows_[lane] < job_.num_cases(); });
    const D scale = by_lane<D>([&](std::size_t lane) { return number_at(job_.scale, 0, tile_.cases[first + lane]); });
    return {first, divide, is_sound == 0 ? D{} : value_of(root).mantissa + faults, faults + scale};
  }

  // Float32 lanes make two parts. Large tables do not stay in cache, so their derivatives are gone through only once.
  void add_both_halves() {
    const Part low = write_values(0), high = write_values(kLanes<D>);
    num_written_ = 0;
    for (const Output& output : program_.outputs) {
      const auto terms_of = [&](const Part& part) {
        const auto adjoint = entries_of(output.adjoint, part.first);
        return [part, adjoint, divide = part.divide.at(adjoint(kNone).exponent)](Word entry) {
          return part.scaled(divide(adjoint(entry)));
        };
      };
      put(output.entries.size, [first = terms_of(low), second = terms_of(high), entries = output.entries](Word i) {
        return first(entries[i]) + second(entries[i]);
      });
    }
    flush();
  }

  void write_derivatives(const Part part) {
    const Total* sums = slice_sums_.as<Total>();
    num_written_ = 0;
    for (const Output& output : program_.outputs) {
      const auto adjoint = entries_of(output.adjoint, part.first);
      const auto stored = [&](Word i) { return adjoint(output.entries[i]); };
      if (program_.num_slices > 1) {
        write_output(output, part, [&](Word i) { return sums[1 + i]; });  // The root's is the first.
        sums += output.entries.size;
      } else if (S::kIsWide || S::kIsDual || output.is_log) {
        write_output(output, part, stored);
      } else if constexpr (!S::kIsWide && !S::kIsDual) {
        if (program_.wrt == Source::kIndicators) {
          write_posteriors(output, part, [&](Word i) { return stored(i).mantissa; });
        } else {
          const auto divide = part.divide.at(adjoint(kNone).exponent);
          put(output.entries.size, [&](Word i) { return part.scaled(divide(stored(i))); });
        }
      }
    }
    flush();
  }

  template <class Adjoint>
  JBN_INLINE void write_output(const Output& output, const Part& part, Adjoint adjoint) {
    const auto ratio = [&](Word i) { return part.divide(adjoint(i)); };
    if (program_.wrt == Source::kIndicators) return write_posteriors(output, part, ratio);
    if (!output.is_log) return put(output.entries.size, [&](Word i) { return part.scaled(ratio(i)); });
    const auto leaf = entries_of(output.leaf, part.first);
    put(output.entries.size,
        [&](Word i) { return part.scaled(part.divide(normalized(adjoint(i)) * normalized(leaf(i)))); });
  }

  // Dividing by their own sum, and not the total, makes a certain state exactly 1 and keeps the others below that.
  template <class Ratio>
  JBN_INLINE void write_posteriors(const Output& output, const Part& part, Ratio ratio) {
    const auto leaf = entries_of(output.leaf, part.first);
    const auto posterior = [&](Word i) { return value_of(leaf(i)).mantissa == 0 ? D{} : ratio(i); };
    D total = splat<D>(S::kIsDual ? 1 : 0);
    for (Word i = 0; i < output.entries.size && !S::kIsDual; ++i) total += posterior(i);
    put(output.entries.size, [&](Word i) { return part.scaled(posterior(i) / total); });
  }

  template <class Derivative>
  JBN_INLINE void put(std::size_t count, Derivative derivative) {
    for (Word i = 0; i < count;) {
      const std::size_t end = std::min(kHeld, num_held_ + count - i);
      for (std::size_t k = num_held_; k < end; ++k, ++i) held_[k] = derivative(i);
      num_held_ = end;
      if (end == kHeld) flush();
    }
  }

  void flush() {
    if (program_.wrt != Source::kTables) {
      write_rows(job_.gradient, rows_, num_written_, held_, num_held_);
    } else if (tile_.shares_tables) {
      add_lanes(held_, num_held_, sums_ + num_written_);
    } else {
      add_to_groups();
    }
    num_written_ += std::exchange(num_held_, 0);
  }

  void add_to_groups() {
    for (std::size_t lane = 0; lane < kLanes<D>; ++lane) {
      if (rows_[lane] == job_.num_cases()) continue;
      const std::size_t group = job_.group_of(rows_[lane]);
      for (std::size_t i = 0; i < num_held_; ++i) {
        const Word place = program_.positions[num_written_ + i];
        set_number(job_.gradient, group, place, number_at(job_.gradient, group, place) + lane_of(held_[i], lane));
      }
    }
  }

  const Tile<S>& tile_;
  const Job& job_ = tile_.job;
  const Program& program_ = tile_.program;
  Memory slice_sums_{program_.num_slices > 1 ? (1 + program_.num_outputs) * sizeof(Total) : 0};
  double* sums_ = nullptr;
  const typename S::Number zero_ = S::zero();

  std::size_t rows_[kLanes<D>] = {};  // Those of the part whose values were written last.
  D held_[kHeld] = {};
  std::size_t num_held_ = 0, num_written_ = 0;
};

}  // namespace
}  // namespace jbn
