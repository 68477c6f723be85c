// Reading and validating a program. Nothing else in the kernel checks an index.

#include "program.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <list>
#include <mutex>

namespace jbn {
namespace {

constexpr std::size_t kDigestWords = 4;
constexpr std::size_t kMaxSlices = std::size_t{1} << 40;
constexpr std::size_t kMaxKeptWords = std::size_t{1} << 26, kMaxKept = 256, kMinKept = 4;

class Reader {
 public:
  explicit Reader(Words words) : rest_(words) {}

  bool is_done() const { return rest_.size == 0; }

  Words take(std::size_t count) {
    require(count <= rest_.size, "the program is cut short");
    const Words taken{rest_.data, count};
    rest_ = {rest_.data + count, rest_.size - count};
    return taken;
  }

  Word word() { return take(1)[0]; }

  Word below(std::size_t limit) {
    const Word index = word();
    require(index < limit, "the program has an index that is out of bounds");
    return index;
  }

  Words list() { return take(word()); }

  Words pairs() { return take(std::size_t{2} * word()); }

 private:
  Words rest_;
};

class Parser {
 public:
  Parser(Program& program, Words words) : program_(program), in_(words) {}

  // Returns the words of the fallback.
  Words parse() {
    program_.wrt = source_of(in_.word());
    program_.budget = in_.word();
    program_.budget |= std::uint64_t{in_.word()} << 32;
    program_.num_slots = in_.word();
    program_.num_targets = in_.word();
    pool_ = in_.list();
    program_.parameters = in_.list();
    program_.positions = in_.list();
    program_.maximized = in_.list();
    program_.rows = in_.pairs();
    program_.sliced = in_.pairs();
    program_.zeros = in_.pairs();
    read_each(&Parser::read_tensor);
    require(!program_.tensors.empty() && !program_.tensors[0].is_table && length(0) == 1, "the constant 1 is missing");
    read_each(&Parser::read_indicator);
    read_each(&Parser::read_weight);
    read_each(&Parser::read_step);
    read_each(&Parser::read_output);
    read_each(&Parser::read_choice);
    program_.root = in_workspace();
    check_flat_array();
    check_results();
    return in_.list();
  }

 private:
  void read_each(void (Parser::*read)()) {
    for (Word left = in_.word(); left > 0; --left) (this->*read)();
  }

  std::size_t length(Word tensor) const { return program_.tensors[tensor].length; }

  Word in_workspace() {
    const Word tensor = in_.below(program_.tensors.size());
    require(!program_.tensors[tensor].is_table, "a table stands where it cannot");
    return tensor;
  }

  // Steps with the same pattern share their indices, which lie in the pool.
  Words pooled() {
    Reader reader(pool_);
    reader.take(in_.word());
    return reader.take(in_.word());
  }

  Words entries_of(Word tensor) {
    const Words entries = pooled();
    for (const Word entry : entries) require(entry == kNone || entry < length(tensor), "an entry is out of bounds");
    return entries;
  }

  void read_tensor() {
    const Tensor tensor{in_.word(), in_.word(), in_.word() != 0};
    const std::size_t limit = tensor.is_table ? program_.parameters.size : program_.num_slots;
    require(tensor.slot + tensor.length <= limit, "a tensor lies outside the workspace");
    if (tensor.is_table) program_.tables.push_back(static_cast<Word>(program_.tensors.size()));
    program_.tensors.push_back(tensor);
  }

  void read_indicator() {
    const Indicator leaf{in_workspace(), in_.word()};
    if (leaf.column != kNone) program_.num_columns = std::max(program_.num_columns, std::size_t{leaf.column} + 1);
    if (program_.indicators.size() < program_.num_targets) program_.num_target_entries += length(leaf.tensor);
    program_.indicators.push_back(leaf);
  }

  void read_weight() {
    const Weight leaf{in_workspace(), in_.word(), in_.word() != 0};
    program_.num_weights = std::max(program_.num_weights, leaf.start + length(leaf.tensor));
    program_.has_logs |= leaf.is_log;
    program_.weights.push_back(leaf);
  }

  void read_step() {
    const std::size_t count = program_.tensors.size();
    Step step{in_workspace(),
              in_.below(count),
              in_workspace(),
              static_cast<Form>(in_.below(3)),
              in_.word() != 0,
              pooled(),
              0};
    require(!step.maximizes || (program_.maximized.size > 0 && !program_.tensors[step.a].is_table), "a stray maximum");
    step.num_terms = step.form == Form::kDense ? check_dense(step) : check_terms(step);
    program_.num_terms += step.num_terms;
    program_.steps.push_back(step);
  }

  std::size_t check_terms(const Step& step) {
    const std::size_t in_out = length(step.out), in_a = length(step.a), in_b = length(step.b);
    std::size_t count = 0;
    for (Reader runs(step.indices); !runs.is_done();) {
      const std::size_t fan = runs.word();
      for (Word left = runs.word(); left > 0; --left, count += fan) {
        runs.below(in_out);
        bool is_inside = true;
        if (step.form == Form::kPackedTerms) {
          for (const Word term : runs.take(fan)) is_inside &= (term & 0xFFFF) < in_a && term >> 16 < in_b;
        } else {
          const Words terms = runs.take(2 * fan);
          for (std::size_t i = 0; i < terms.size; i += 2) is_inside &= terms[i] < in_a && terms[i + 1] < in_b;
        }
        require(is_inside, "a term is out of bounds");
      }
      program_.longest_sum = std::max(program_.longest_sum, fan);
    }
    return count;
  }

  std::size_t check_dense(const Step& step) {
    Reader axes(step.indices);
    const Words sizes = axes.take(4);
    std::array<std::size_t, 3> furthest{};
    std::size_t count = 1;
    for (const std::size_t size : sizes) {
      const Words offsets = axes.take(3 * size);
      std::array<std::size_t, 3> largest{};
      for (std::size_t i = 0; i < offsets.size; ++i) largest[i % 3] = std::max<std::size_t>(largest[i % 3], offsets[i]);
      for (std::size_t i = 0; i < 3; ++i) furthest[i] += largest[i];
      require(size > 0, "a dense step is empty");
      count *= size;
    }
    require(furthest[0] < length(step.a) && furthest[1] < length(step.b) && furthest[2] < length(step.out),
            "a dense step is out of bounds");
    program_.longest_sum = std::max<std::size_t>(program_.longest_sum, sizes[3]);
    return count;
  }

  void read_output() {
    Output output{in_.below(program_.tensors.size()), in_workspace(), {}, in_.word() != 0};
    output.entries = entries_of(output.adjoint);
    if (program_.wrt != Source::kTables || output.is_log) {
      require(!program_.tensors[output.leaf].is_table && output.entries.size == length(output.leaf),
              "an output does not match its leaf");
    }
    program_.num_outputs += output.entries.size;
    program_.outputs.push_back(output);
  }

  Operand read_operand() {
    Operand operand{in_workspace(), {}, {}};
    operand.entries = entries_of(operand.tensor);
    operand.axes = in_.pairs();
    std::size_t furthest = 0;
    for (Reader axes(operand.axes); furthest < operand.entries.size && !axes.is_done();) {
      const std::size_t last_state = program_.maximized[axes.below(program_.maximized.size)] - 1;
      furthest += last_state * axes.word();
    }
    require(furthest < operand.entries.size, "a choice is out of bounds");
    return operand;
  }

  void read_choice() {
    program_.choices.push_back({in_.below(program_.maximized.size), read_operand(), read_operand()});
  }

  void check_flat_array() {
    std::size_t& needed = program_.num_parameters;
    for (const Word place : program_.parameters) needed = std::max(needed, std::size_t{place} + 1);
    for (const Word place : program_.positions) needed = std::max(needed, std::size_t{place} + 1);
    for (Reader zeros(program_.zeros); !zeros.is_done();) {
      const std::size_t start = zeros.word();
      needed = std::max(needed, start + zeros.word());
    }
    if (program_.rows.size == 0) return;
    std::size_t covered = 0;
    for (Reader rows(program_.rows); !rows.is_done();) {
      const std::size_t count = rows.word();
      covered += count * rows.word();
      require(covered < kNone, "the rows are too long");
    }
    require(needed <= covered, "the rows do not cover the tables");
    needed = covered;
  }

  void check_results() {
    require(length(program_.root) == 1, "the root is no scalar");
    require(program_.num_targets <= program_.indicators.size(), "a target is missing");
    require(program_.positions.size == (program_.wrt == Source::kTables ? program_.num_outputs : 0),
            "the positions do not match the outputs");
    require(program_.maximized.size == 0 || program_.wrt == Source::kNothing, "a maximum has no derivative");
    for (const Word size : program_.maximized) require(size > 0, "a variable has no states");
    for (Reader sliced(program_.sliced); !sliced.is_done();) {
      const Word size = sliced.word(), place = sliced.word();
      require(size > 0 && size <= kMaxSlices / program_.num_slices, "there are too many slices, or none");
      require(place == kNone || place < program_.maximized.size, "a sliced variable is out of bounds");
      program_.num_slices *= size;
    }
    program_.num_columns -= std::min(program_.num_columns, program_.sliced.size / 2);
  }

  Program& program_;
  Reader in_;
  Words pool_;
};

std::shared_ptr<const Program> parsed(Words words) {
  auto program = std::make_shared<Program>();
  program->words.assign(words.begin(), words.end());
  const Words rest = Parser(*program, {program->words.data() + kDigestWords, words.size - kDigestWords}).parse();
  require((rest.size == 0) == (program->zeros.size == 0), "zeros and a fallback go together");
  if (rest.size > 0) {
    auto fallback = std::make_unique<Program>();
    require(Parser(*fallback, rest).parse().size == 0 && fallback->zeros.size == 0, "a fallback has a fallback");
    program->fallback = std::move(fallback);
  }
  return program;
}

struct Cache {
  std::mutex mutex;
  std::list<std::shared_ptr<const Program>> programs;  // Those that were used last come first.
};

// It is never destroyed, since XLA's threads may outlive statics. No other thread has it locked at a fork.
Cache& cache() {
  static Cache* const only = [] {
    const auto unlock = [] { cache().mutex.unlock(); };
    pthread_atfork([] { cache().mutex.lock(); }, unlock, unlock);
    return new Cache;
  }();
  return *only;
}

std::shared_ptr<const Program> find(Words words) {
  const std::scoped_lock lock(cache().mutex);
  auto& kept = cache().programs;
  const auto place = std::find_if(kept.begin(), kept.end(), [&](const auto& program) {
    return program->words.size() == words.size && std::equal(words.data, words.data + kDigestWords, &program->words[0]);
  });
  if (place == kept.end()) return nullptr;
  kept.splice(kept.begin(), kept, place);
  return kept.front();
}

void keep(const std::shared_ptr<const Program>& program) {
  const std::scoped_lock lock(cache().mutex);
  auto& kept = cache().programs;
  kept.push_front(program);
  std::size_t count = 0, size = 0;
  for (const auto& other : kept) {
    size += other->words.size();
    if (count == kMaxKept || (count >= kMinKept && size > kMaxKeptWords)) break;
    ++count;
  }
  kept.resize(count);
}

}  // namespace

std::shared_ptr<const Program> load(Words words) {
  require(words.size > kDigestWords, "the program is cut short");
  auto program = find(words);
  if (!program) keep(program = parsed(words));
  return program;
}

void forget_programs() {
  const std::scoped_lock lock(cache().mutex);
  cache().programs.clear();
}

}  // namespace jbn
