// Taking a batch through the arithmetics, in chunks that threads share.
//
// Chunks depend on the job alone, and their sums are added in order, so no result depends on the number of threads.

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <map>
#include <mutex>
#include <numeric>

#include "job.h"

namespace jbn {
namespace {

// Rounding errors grow with the length of sums and of programs. A small batch gains little from float32.
constexpr std::size_t kMaxSumInFloat32 = 16384, kMaxStepsInFloat32 = 8192, kMinCasesInFloat32 = 64;
constexpr std::size_t kMinCasesInLanes = 3;
constexpr std::size_t kTermsPerChunk = std::size_t{1} << 18;  // A few tenths of a millisecond.
constexpr auto kPatience = std::chrono::milliseconds(20);

std::atomic<const InstructionSet*> chosen{nullptr};

bool is_float(const Array& array) { return array.type == Type::kFloat32 || array.type == Type::kFloat64; }

void require_floats(const Array& array, std::size_t rows, std::size_t columns, const char* fault) {
  require(is_float(array) && array.rows == rows && array.columns == columns, fault);
}

void check_inputs(const Job& job) {
  const Program& program = *job.program;
  const std::size_t cases = job.num_cases();
  require(job.codes.type <= Type::kInt32 && job.codes.columns >= program.num_columns, "the codes do not fit");
  require(is_float(job.tables) && job.tables.columns >= program.num_parameters, "the tables do not fit");
  require(job.tables.rows > 0 && cases % job.tables.rows == 0, "the cases do not divide among the tables");
  require_floats(job.weights, cases, program.num_weights, "the weights do not fit");
  require_floats(job.scale, 1, cases, "the scale does not fit");
  require_floats(job.value, 1, cases, "the value does not fit");
  if (job.along == Source::kTables) {
    require_floats(job.direction, job.tables.rows, job.tables.columns, "the direction does not fit");
  } else if (job.along != Source::kNothing) {
    const std::size_t width = job.along == Source::kWeights ? program.num_weights : program.num_target_entries;
    require_floats(job.direction, cases, width, "the direction does not fit");
  }
  require(job.along != Source::kTables || program.rows.size == 0, "rows that move must be normalised already");
  require(job.along == Source::kNothing || program.maximized.size == 0, "a maximum has no derivative");
  if (program.maximized.size > 0) {
    const Array& states = job.gradient;
    require(states.type == Type::kInt32 && states.rows == cases && states.columns == program.maximized.size,
            "the states do not fit");
  } else if (program.wrt == Source::kTables) {
    require_floats(job.gradient, job.tables.rows, job.tables.columns, "the gradient does not fit");
  } else {
    require_floats(job.gradient, cases, program.num_outputs, "the gradient does not fit");
  }
}

// Bits are tested, since XLA's threads take a subnormal number for zero.
template <class Bits>
bool has_zeros(const Array& array, Words zeros) {
  Bits seen = 0;
  for (std::size_t row = 0; row < array.rows; ++row) {
    for (std::size_t i = 0; i < zeros.size; i += 2) {
      const Bits* run = array.row<const Bits>(row) + zeros[i];
      for (std::size_t k = 0; k < zeros[i + 1]; ++k) seen |= run[k] << 1;
    }
  }
  return seen == 0;
}

bool has_zeros(const Array& array, Words zeros) {
  return array.type == Type::kFloat32 ? has_zeros<std::uint32_t>(array, zeros) : has_zeros<std::uint64_t>(array, zeros);
}

bool suits_float32(const Job& job) {
  const Program& program = *job.program;
  const auto is_narrow = [](const Array& array) { return array.type == Type::kFloat32 || array.columns == 0; };
  return is_narrow(job.value) && is_narrow(job.weights) && (is_narrow(job.tables) || !job.is_grouped()) &&
         job.along == Source::kNothing && program.maximized.size == 0 && program.num_slices == 1 && !program.has_logs &&
         job.num_cases() >= kMinCasesInFloat32 && program.longest_sum <= kMaxSumInFloat32 &&
         program.steps.size() <= kMaxStepsInFloat32;
}

// IEEE arithmetic, whatever the thread was set to.
class DefaultRounding {
 public:
  DefaultRounding() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultRounding() { std::fesetenv(&before_); }
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;

 private:
  std::fenv_t before_{};
};

// Some cases in one arithmetic. A thread that starts after the last chunk has been taken touches nothing of the job.
class Pass : public std::enable_shared_from_this<Pass> {
 public:
  Pass(const Job& job, Arithmetic arithmetic, std::vector<std::size_t> cases, std::vector<double>& sums)
      : job_(job), arithmetic_(arithmetic), cases_(std::move(cases)), is_doubtful_(cases_.size()), sums_(sums) {
    const Program& program = *job.program;
    const std::size_t parts = (arithmetic == Arithmetic::kWide ? 2UL : 1UL) * (job.along == Source::kNothing ? 1 : 2);
    const std::size_t slots = program.num_slots + (job.is_grouped() ? 2 * job.tables.columns : 0) +
                              (program.num_slices > 1 ? 2 * program.num_outputs : 0);
    if (cases_.size() < kMinCasesInLanes || slots * parts * set_->vector_bytes > program.budget) set_ = &kScalar;
    bytes_each_ = slots * parts * set_->vector_bytes;
    cut_into_chunks();
  }

  // Returns the doubtful cases.
  std::vector<std::size_t> run(const Threads& threads) {
    const std::size_t most = std::min({threads.count, ends_.size(), job_.program->budget / bytes_each_});
    ahead_ = 2 * most + 1;
    try {
      for (std::size_t i = 1; i < most; ++i) threads.start([self = shared_from_this()] { self->work(nullptr); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that did start do the work.
    }
    work(threads.is_interrupted);
    std::unique_lock<std::mutex> lock(mutex_);
    wait(lock, threads.is_interrupted, [&] { return num_working_ == 0; });
    if (error_) std::rethrow_exception(error_);
    std::vector<std::size_t> doubtful;
    for (std::size_t i = 0; i < cases_.size() && !is_stopped_; ++i) {
      if (is_doubtful_[i] != 0) doubtful.push_back(cases_[i]);
    }
    return doubtful;
  }

 private:
  void cut_into_chunks() {
    const Program& program = *job_.program;
    const std::size_t lanes = set_->vector_bytes / (arithmetic_ == Arithmetic::kFloat32 && set_ != &kScalar ? 4 : 8);
    const std::size_t terms = program.num_terms + 16 * program.steps.size() + job_.is_grouped() * job_.tables.columns;
    const std::size_t length = lanes * std::max<std::size_t>(1, kTermsPerChunk / (terms + 1) / program.num_slices);
    const bool by_group = job_.is_grouped() && program.wrt == Source::kTables;
    for (std::size_t end = 0; end < cases_.size(); ends_.push_back(end)) {
      end = std::min(end + length, cases_.size());
      while (by_group && end < cases_.size() && job_.group_of(cases_[end]) == job_.group_of(cases_[end - 1])) ++end;
    }
  }

  bool should_stop(const Flag& is_interrupted) {
    if (!is_stopped_ && is_interrupted && is_interrupted()) is_stopped_ = true;
    return is_stopped_;
  }

  template <class Condition>
  void wait(std::unique_lock<std::mutex>& lock, const Flag& is_interrupted, Condition condition) {
    while (!changed_.wait_for(lock, kPatience, condition)) should_stop(is_interrupted);
  }

  void work(const Flag& is_interrupted) {
    std::unique_lock<std::mutex> lock(mutex_);
    ++num_working_;
    try {
      take_chunks(lock, is_interrupted);
    } catch (...) {
      if (!lock) lock.lock();
      error_ = std::current_exception();
      is_stopped_ = true;
    }
    --num_working_;
    changed_.notify_all();
  }

  void take_chunks(std::unique_lock<std::mutex>& lock, const Flag& is_interrupted) {
    const DefaultRounding rounding;
    std::unique_ptr<Worker> worker;
    while (!is_stopped_ && num_taken_ < ends_.size()) {
      const std::size_t chunk = num_taken_++, start = chunk > 0 ? ends_[chunk - 1] : 0;
      lock.unlock();
      if (!worker) worker = set_->make_worker(job_, arithmetic_, [&] { return should_stop(is_interrupted); });
      std::vector<double> sums(sums_.size());
      worker->run(&cases_[start], ends_[chunk] - start, &is_doubtful_[start], sums.data());
      should_stop(is_interrupted);
      lock.lock();
      if (!sums.empty()) {
        add_in_order(chunk, std::move(sums));
        wait(lock, is_interrupted, [&] { return waiting_.size() < ahead_ || is_stopped_; });
      }
    }
  }

  void add_in_order(std::size_t chunk, std::vector<double> sums) {
    waiting_[chunk] = std::move(sums);
    for (; !waiting_.empty() && waiting_.begin()->first == num_added_; waiting_.erase(num_added_++)) {
      std::transform(sums_.begin(), sums_.end(), waiting_.begin()->second.begin(), sums_.begin(), std::plus<>());
    }
    changed_.notify_all();
  }

  const InstructionSet* set_ = chosen;
  const Job& job_;
  Arithmetic arithmetic_;
  std::vector<std::size_t> cases_, ends_;
  std::vector<std::uint8_t> is_doubtful_;
  std::vector<double>& sums_;
  std::size_t bytes_each_, ahead_ = 1;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t num_working_ = 0, num_taken_ = 0, num_added_ = 0;
  std::map<std::size_t, std::vector<double>> waiting_;
  std::exception_ptr error_;
  std::atomic<bool> is_stopped_{false};
};

template <class T>
void scatter(const std::vector<double>& sums, Words positions, T* gradient) {
  const DefaultRounding rounding;
  for (std::size_t i = 0; i < sums.size(); ++i) gradient[positions[i]] += static_cast<T>(sums[i]);
}

}  // namespace

std::vector<const InstructionSet*> instruction_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets.push_back(&kAvx512);
    }
    sets.push_back(&kAvx2);
  }
#endif
  sets.push_back(&kBaseline);
  return sets;
}

void use_instruction_set(const std::string& name) {
  const auto sets = instruction_sets();
  const auto named = std::find_if(sets.begin(), sets.end(), [&](const auto* set) { return set->name == name; });
  require(named != sets.end(), "this processor lacks that instruction set");
  chosen = *named;
}

void run(Words program, Job job, const Threads& threads) {
  if (chosen == nullptr) chosen = instruction_sets().front();
  const auto loaded = load(program);
  job.program = loaded.get();
  check_inputs(job);
  if (!has_zeros(job.tables, loaded->zeros) ||
      (job.along == Source::kTables && !has_zeros(job.direction, loaded->zeros))) {
    job.program = loaded->fallback.get();
    check_inputs(job);
  }

  const bool is_narrow = job.gradient.type == Type::kFloat32;
  if (job.program->wrt == Source::kTables && job.gradient.columns > 0) {
    std::memset(job.gradient.data, 0, job.gradient.rows * job.gradient.columns * (is_narrow ? 4 : 8));
  }
  std::vector<double> sums(job.is_grouped() ? 0 : job.program->positions.size);
  std::vector<std::size_t> cases(job.num_cases());
  std::iota(cases.begin(), cases.end(), 0);
  for (const auto arithmetic : {Arithmetic::kFloat32, Arithmetic::kFloat64, Arithmetic::kWide}) {
    if (cases.empty() || (arithmetic == Arithmetic::kFloat32 && !suits_float32(job))) continue;
    cases = std::make_shared<Pass>(job, arithmetic, std::move(cases), sums)->run(threads);
  }
  if (is_narrow) {
    scatter(sums, job.program->positions, job.gradient.row<float>(0));
  } else {
    scatter(sums, job.program->positions, job.gradient.row<double>(0));
  }
}

}  // namespace jbn
