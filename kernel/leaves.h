// Loading the leaves of a tile: tables, weights and indicators.

#pragma once

#include "tile.h"
#include "transposing.h"

namespace jbn {
namespace {

template <class S>
class Leaves {
  using V = typename S::Lanes;
  using Number = typename S::Number;
  template <class U>
  using Given = typename S::template WithTangent<U>;

 public:
  explicit Leaves(Tile<S>& tile) : tile_(tile) {
    if (!tile.shares_tables) return;
    const Memory flat(job_.tables.columns * sizeof(double));
    const Memory direction(job_.along == Source::kTables ? job_.tables.columns * sizeof(double) : 0);
    const std::size_t row = 0;
    load_tables<typename S::Shared>(&row, flat.as<double>(), direction.as<double>());
    shared_doubt_ = tile.doubt;
    shared_log_factor_ = tile.log_factors[0];
  }

  // All but the indicators, for the tile's cases.
  void load() {
    tile_.doubt = shared_doubt_;
    for (double& log_factor : tile_.log_factors) log_factor = shared_log_factor_;
    if (!tile_.shares_tables) {
      std::size_t groups[kLanes<V>];
      for (std::size_t lane = 0; lane < kLanes<V>; ++lane) groups[lane] = job_.group_of(tile_.cases[lane]);
      load_tables<Number>(groups, values_.as<V>(), tangents_.as<V>());
    }
    if (job_.along == Source::kIndicators || job_.along == Source::kWeights) {
      read_rows(job_.direction, tile_.cases, tangents_.as<V>());
    }
    read_rows(job_.weights, tile_.cases, values_.as<V>());
    for (const Weight& leaf : program_.weights) load_weight(leaf);
    if (job_.codes.type == Type::kInt8) return read_codes<std::int8_t>();
    if (job_.codes.type == Type::kInt16) return read_codes<std::int16_t>();
    read_codes<std::int32_t>();
  }

  // The state of a sliced variable is its code.
  void fix(std::size_t column, std::size_t state) { codes_.as<Codes>()[column] = splat<Codes>(state); }

  void load_indicators() {
    load_indicator({0, kNone}, nullptr);
    const V* tangents = tangents_.as<V>();
    for (std::size_t i = 0; i < program_.indicators.size(); ++i) {
      const Indicator& leaf = program_.indicators[i];
      const bool moves = job_.along == Source::kIndicators && i < program_.num_targets;
      load_indicator(leaf, moves ? tangents : nullptr);
      if (moves) tangents += program_.tensors[leaf.tensor].length;
    }
  }

 private:
  using Codes = Vector<std::make_signed_t<Real<Bits<V>>>, kLanes<V>>;

  template <class U>
  JBN_INLINE static Given<U> given(U value, [[maybe_unused]] U tangent) {
    if constexpr (S::kIsDual) {
      return {value, tangent};
    } else {
      return value;
    }
  }

  // Stores the numbers that `get` returns, in the lanes `U`, as the entries of a tensor.
  template <class U, class Entry, class Get>
  JBN_INLINE void fill(Word tensor, Entry* entries, Get get) {
    const std::size_t length = program_.tensors[tensor].length;
    if constexpr (S::kIsWide) {
      for (std::size_t i = 0; i < length; ++i) {
        entries[i] = each_part(get(i), [](U x) { return normalized(Wide<U>{x, U{}}); });
      }
    } else {
      auto range = Range<U>::empty(kBias<U>);
      for (std::size_t i = 0; i < length; ++i) range.include(get(i));
      const U factor = factor_for(range.high, kTop<V>);
      for (std::size_t i = 0; i < length; ++i) {
        entries[i] = each_part(get(i), [&](U x) { return convert<Vector<Real<V>, kLanes<U>>>(x * factor); });
      }
      const U low = smaller(range.low * factor, power_of_two(splat<U>(kTop<V>)));
      tile_.ranges[tensor] = {convert<V>(low), convert<V>(range.high * factor), convert<V>(-exponent_of(factor))};
      tile_.doubt.include(tile_.ranges[tensor].low);
    }
  }

  template <class Entry, class U>
  void load_tables(const std::size_t* rows, U* flat, U* direction) {
    const bool moves = job_.along == Source::kTables;
    read_rows(job_.tables, rows, flat);
    if (moves) read_rows(job_.direction, rows, direction);
    if (program_.rows.size > 0) normalize_rows(flat);
    for (const Word tensor : program_.tables) {
      const std::size_t slot = program_.tensors[tensor].slot;
      const Word* places = program_.parameters.data + slot;
      fill<U>(tensor, tile_.tables.template as<Entry>() + slot,
              [&](std::size_t i) { return given(flat[places[i]], moves ? direction[places[i]] : U{}); });
    }
  }

  // If some row is not proportional to a distribution, the total is NaN.
  template <class U>
  void normalize_rows(U* entry) {
    U least{}, faults{}, smallest_share = splat<U>(1);
    for (std::size_t i = 0; i < program_.rows.size; i += 2) {
      const std::size_t length = program_.rows[i + 1];
      for (Word left = program_.rows[i]; left > 0; --left, entry += length) {
        auto range = Range<U>::empty(kBias<U>);
        U total{};
        for (std::size_t k = 0; k < length; ++k) {
          total += entry[k];
          range.include(entry[k]);
        }
        for (std::size_t k = 0; k < length; ++k) entry[k] /= total;
        least = smaller(range.low, least);
        smallest_share = smaller(range.low / total, smallest_share);
        faults += (total > 0 ? total : splat<U>(Limits<U>::quiet_NaN())) * 0;
      }
    }
    if constexpr (sizeof(Real<U>) == 4) tile_.doubt.include(faults == 0 ? smallest_share : U{});
    for (std::size_t lane = 0; lane < kLanes<U>; ++lane) {
      tile_.log_factors[lane] += lane_of(least, lane) < 0 ? Limits<double>::quiet_NaN() : lane_of(faults, lane);
    }
  }

  void load_weight(const Weight& leaf) {
    const V* values = values_.as<V>() + leaf.start;
    const V* tangents = job_.along == Source::kWeights ? tangents_.as<V>() + leaf.start : nullptr;
    const auto get = [&](std::size_t i) { return given(values[i], tangents != nullptr ? tangents[i] : V{}); };
    if (!leaf.is_log) return fill<V>(leaf.tensor, tile_.entries(leaf.tensor), get);
    if constexpr (sizeof(Real<V>) == 8) load_logs(leaf.tensor, values_.as<V>() + leaf.start, tangents);
  }

  // The largest logarithm of each lane is taken out, so that only their differences need be in range.
  void load_logs(Word tensor, V* logs, const V* tangents) {
    const std::size_t length = program_.tensors[tensor].length;
    constexpr double kInfinity = Limits<V>::infinity(), kBitsPerNat = 1.4426950408889634;
    V peak = splat<V>(-kInfinity);
    for (std::size_t i = 0; i < length; ++i) peak = larger(logs[i], peak);
    peak = peak == -kInfinity ? V{} : peak;
    for (std::size_t lane = 0; lane < kLanes<V>; ++lane) tile_.log_factors[lane] += lane_of(peak, lane);
    for (std::size_t i = 0; i < length; ++i) {
      const V gap = logs[i] - peak;
      if constexpr (S::kIsWide) {
        const V bits = logs[i] == -kInfinity ? V{} : larger(splat<V>(-1e280), gap) * kBitsPerNat;
        const V whole = by_lane<V>([&](std::size_t lane) { return std::floor(lane_of(bits, lane)); });
        const V rest = by_lane<V>([&](std::size_t lane) { return std::exp2(lane_of(bits - whole, lane)); });
        const V value = logs[i] == -kInfinity ? V{} : rest;
        tile_.entries(tensor)[i] = each_part(given(value, tangents != nullptr ? value * tangents[i] : V{}),
                                             [&](V x) { return normalized(Wide<V>{x, whole}); });
      } else {
        tile_.doubt.include((logs[i] == -kInfinity ? V{} : gap) < -500 ? V{} : splat<V>(1));
        logs[i] = by_lane<V>([&](std::size_t lane) { return std::exp(lane_of(gap, lane)); });
      }
    }
    if constexpr (!S::kIsWide) {
      fill<V>(tensor, tile_.entries(tensor),
              [&](std::size_t i) { return given(logs[i], tangents != nullptr ? logs[i] * tangents[i] : V{}); });
    }
  }

  template <class T>
  void read_codes() {
    const std::size_t num_columns = program_.num_columns;
    const std::ptrdiff_t stride = job_.codes.column_stride;
    for (std::size_t lane = 0; lane < kLanes<V>; ++lane) {
      const T* row = job_.codes.template row<const T>(tile_.cases[lane]);
      auto* to = codes_.as<Real<Codes>>() + program_.sliced.size / 2 * kLanes<V> + lane;
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): a code is a number.
      for (std::size_t i = 0; i < num_columns; ++i) to[i * kLanes<V>] = row[static_cast<std::ptrdiff_t>(i) * stride];
    }
  }

  void load_indicator(Indicator leaf, const V* tangents) {
    const Codes codes = leaf.column == kNone ? splat<Codes>(-1) : codes_.as<Codes>()[leaf.column];
    const V one = splat<V>(1), unobserved = codes < 0 ? one : V{};
    const auto allows = [&](std::size_t state) { return codes == splat<Codes>(state) ? one : unobserved; };
    Number* entries = tile_.entries(leaf.tensor);
    if constexpr (S::kIsWide || S::kIsDual) {
      fill<V>(leaf.tensor, entries,
              [&](std::size_t i) { return given(allows(i), tangents != nullptr ? allows(i) * tangents[i] : V{}); });
    } else {
      for (std::size_t i = 0, length = program_.tensors[leaf.tensor].length; i < length; ++i) entries[i] = allows(i);
      tile_.ranges[leaf.tensor] = {one, one, V{}};
    }
  }

  Tile<S>& tile_;
  const Job& job_ = tile_.job;
  const Program& program_ = tile_.program;
  const std::size_t width_ = tile_.shares_tables ? 0 : job_.tables.columns;
  Memory values_{std::max(width_, program_.num_weights) * sizeof(V)};
  Memory tangents_{(!S::kIsDual ? 0 : job_.along == Source::kTables ? width_ : job_.direction.columns) * sizeof(V)};
  Memory codes_{(program_.sliced.size / 2 + program_.num_columns) * sizeof(Codes)};
  Doubt<V> shared_doubt_;
  double shared_log_factor_ = 0;
};

}  // namespace
}  // namespace jbn
