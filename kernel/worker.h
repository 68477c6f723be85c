// Running cases a tile at a time. This is compiled once for each instruction set.

#pragma once

#include "backtracking.h"
#include "leaves.h"
#include "results.h"

namespace jbn {
namespace {

template <class S>
class TileWorker final : public Worker {
  static constexpr std::size_t kWidth = kLanes<typename S::Lanes>;
  static constexpr bool kIsNarrow = sizeof(Real<typename S::Lanes>) == 4;

 public:
  TileWorker(const Job& job, Flag should_stop)
      : tile_(job), leaves_(tile_), results_(tile_), backtracker_(tile_), should_stop_(std::move(should_stop)) {}

  void run(const std::size_t* cases, std::size_t count, std::uint8_t* is_doubtful, double* sums) override {
    for (std::size_t start = 0; start < count; start += kWidth) {
      tile_.count = std::min(kWidth, count - start);
      for (std::size_t lane = 0; lane < kWidth; ++lane) tile_.cases[lane] = cases[std::min(start + lane, count - 1)];
      leaves_.load();
      if (run_slices() && program_.maximized.size == 0) results_.write(sums);
      for (std::size_t lane = 0; lane < tile_.count; ++lane) is_doubtful[start + lane] = tile_.doubt.holds_in(lane);
    }
  }

 private:
  bool run_slices() {
    for (std::size_t slice = 0; slice < program_.num_slices; ++slice) {
      for (std::size_t i = 0, rest = slice; i < program_.sliced.size; rest /= program_.sliced[i], i += 2) {
        leaves_.fix(i / 2, rest % program_.sliced[i]);
      }
      leaves_.load_indicators();
      if ((slice > 0 && should_stop_()) || !tile_.run_steps(should_stop_)) return false;
      if constexpr (!kIsNarrow) {
        if (program_.maximized.size == 0) {
          if (program_.num_slices > 1) results_.add_slice(slice == 0);
        } else if constexpr (!S::kIsDual) {
          backtracker_.write(slice);
        }
      }
    }
    return true;
  }

  Tile<S> tile_;
  const Program& program_ = tile_.program;
  Leaves<S> leaves_;
  Results<S> results_;
  Backtracker<S> backtracker_;
  Flag should_stop_;
};

template <class V>
Worker* float64_worker(const Job& job, bool is_wide, Flag should_stop) {
  if (job.along == Source::kNothing) {
    if (is_wide) return new TileWorker<System<V, true, false>>(job, std::move(should_stop));
    return new TileWorker<System<V, false, false>>(job, std::move(should_stop));
  }
  if (is_wide) return new TileWorker<System<V, true, true>>(job, std::move(should_stop));
  return new TileWorker<System<V, false, true>>(job, std::move(should_stop));
}

template <std::size_t kBytes>
std::unique_ptr<Worker> make_worker(const Job& job, Arithmetic arithmetic, Flag should_stop) {
  const bool is_wide = arithmetic == Arithmetic::kWide;
  if (arithmetic != Arithmetic::kFloat32) {
    return std::unique_ptr<Worker>(float64_worker<Vector<double, kBytes / 8>>(job, is_wide, std::move(should_stop)));
  }
  using Narrow = System<Vector<float, kBytes / 4>, false, false>;
  return std::unique_ptr<Worker>(new TileWorker<Narrow>(job, std::move(should_stop)));
}

}  // namespace
}  // namespace jbn
