// Between arrays, which have a row for each case, and vectors, which have a lane for each.

#pragma once

#include "numbers.h"

namespace jbn {
namespace {

// Alternate lanes of `a` and `b`, from lane `kFirst` on.
template <std::size_t kFirst, class V, std::size_t... kLane>
JBN_INLINE V interleaved(V a, V b, std::index_sequence<kLane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes<V>)...);
#else
  return __builtin_shuffle(a, b, Bits<V>{(kFirst + kLane / 2 + kLane % 2 * kLanes<V>)...});
#endif
}

template <class V>
JBN_INLINE void transpose([[maybe_unused]] V (&square)[kLanes<V>]) {
  constexpr std::size_t kSide = kLanes<V>, kHalf = kSide / 2;
  if constexpr (kSide > 1) {
    JBN_UNROLL for (int round = 0; round < __builtin_ctz(kSide); ++round) {
      V next[kSide];
      JBN_UNROLL for (std::size_t i = 0; i < kHalf; ++i) {
        next[2 * i] = interleaved<0>(square[i], square[i + kHalf], std::make_index_sequence<kSide>());
        next[2 * i + 1] = interleaved<kHalf>(square[i], square[i + kHalf], std::make_index_sequence<kSide>());
      }
      JBN_UNROLL for (std::size_t i = 0; i < kSide; ++i) square[i] = next[i];
    }
  }
}

template <class T, class V>
void read_rows_as(const Array& array, const std::size_t* rows, V* columns) {
  constexpr std::size_t kSide = kLanes<V>;
  const std::size_t width = array.columns;
  const T* starts[kSide];
  for (std::size_t lane = 0; lane < kSide; ++lane) starts[lane] = array.row<const T>(rows[lane]);
  std::size_t column = 0;
  for (; column + kSide <= width; column += kSide) {
    V square[kSide];
    JBN_UNROLL for (std::size_t i = 0; i < kSide; ++i) {
      square[i] = convert<V>(read<Vector<T, kSide>>(starts[i] + column));
    }
    transpose(square);
    JBN_UNROLL for (std::size_t i = 0; i < kSide; ++i) columns[column + i] = square[i];
  }
  for (; column < width; ++column) columns[column] = by_lane<V>([&](std::size_t i) { return starts[i][column]; });
}

// Makes a vector of each column of an array, with one of `rows` in each lane. Float32 lanes take only float32.
template <class V>
void read_rows(const Array& array, const std::size_t* rows, V* columns) {
  if constexpr (std::is_same_v<Real<V>, double>) {
    if (array.type == Type::kFloat64) return read_rows_as<double>(array, rows, columns);
  }
  read_rows_as<float>(array, rows, columns);
}

inline double number_at(const Array& array, std::size_t row, std::size_t column) {
  return array.type == Type::kFloat32 ? array.row<float>(row)[column] : array.row<double>(row)[column];
}

inline void set_number(const Array& array, std::size_t row, std::size_t column, double x) {
  if (array.type == Type::kFloat32) {
    array.row<float>(row)[column] = static_cast<float>(x);
  } else {
    array.row<double>(row)[column] = x;
  }
}

template <class T, class V>
void write_rows_as(const Array& array, const std::size_t* rows, std::size_t start, const V* columns,
                   std::size_t width) {
  constexpr std::size_t kSide = kLanes<V>;
  for (std::size_t column = 0; column < width; column += kSide) {
    V square[kSide];
    JBN_UNROLL for (std::size_t i = 0; i < kSide; ++i) square[i] = columns[column + i];
    transpose(square);
    JBN_UNROLL for (std::size_t lane = 0; lane < kSide; ++lane) {
      if (rows[lane] >= array.rows) continue;
      const auto part = convert<Vector<T, kSide>>(square[lane]);
      T* const to = array.row<T>(rows[lane]) + start + column;
      if (column + kSide <= width) {
        std::memcpy(to, &part, sizeof part);
      } else {
        std::memcpy(to, &part, (width - column) * sizeof(T));
      }
    }
  }
}

// Writes each lane to its row, unless that is past the last. `columns` is read up to a multiple of the lanes.
template <class V>
void write_rows(const Array& array, const std::size_t* rows, std::size_t start, const V* columns, std::size_t width) {
  if (array.type == Type::kFloat32) {
    write_rows_as<float>(array, rows, start, columns, width);
  } else {
    write_rows_as<double>(array, rows, start, columns, width);
  }
}

// For as many vectors as there are lanes, lane `i` gets the sum of vector `i`. It is a transposition that adds as it
// goes.
template <std::size_t kCount, class V>
JBN_INLINE V sums_of_lanes(const V* vectors, std::size_t stride = 1) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const V even = sums_of_lanes<kCount / 2>(vectors, 2 * stride);
    const V odd = sums_of_lanes<kCount / 2>(vectors + stride, 2 * stride);
    constexpr auto kEach = std::make_index_sequence<kLanes<V>>();
    return interleaved<0>(even, odd, kEach) + interleaved<kLanes<V> / 2>(even, odd, kEach);
  }
}

// Adds the lanes of each of `columns` to its sum. `columns` is read up to a multiple of the lanes.
template <class V>
void add_lanes(const V* columns, std::size_t width, double* sums) {
  constexpr std::size_t kSide = kLanes<V>;
  for (std::size_t column = 0; column < width; column += kSide) {
    V total = sums_of_lanes<kSide>(columns + column);
    if (column + kSide <= width) {
      total += read<V>(sums + column);
      std::memcpy(sums + column, &total, sizeof total);
    } else {
      for (std::size_t i = column; i < width; ++i) sums[i] += lane_of(total, i - column);
    }
  }
}

}  // namespace
}  // namespace jbn
