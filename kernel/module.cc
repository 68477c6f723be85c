// The kernel as a Python module. Concrete arrays reach it this way, so that XLA compiles nothing for them.

#include <Python.h>

#include <array>
#include <chrono>
#include <cstring>
#include <exception>
#include <thread>

#include "job.h"

namespace jbn {
namespace {

// Python's error is set already.
struct PythonError : std::exception {};

class Buffer {
 public:
  Buffer() = default;
  ~Buffer() {
    if (view_.obj != nullptr) PyBuffer_Release(&view_);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Array open(PyObject* object, int flags) {
    if (PyObject_GetBuffer(object, &view_, flags | PyBUF_FORMAT) != 0) throw PythonError();
    require((view_.ndim == 1 || view_.ndim == 2) && view_.itemsize > 0, "an array has neither one axis nor two");
    const int last = view_.ndim - 1;
    const Py_ssize_t size = view_.itemsize, columns = view_.shape[last];
    Array array{view_.buf, type(), static_cast<std::size_t>(last > 0 ? view_.shape[0] : 1),
                static_cast<std::size_t>(columns), columns};
    if (flags == PyBUF_STRIDES) {
      array.row_stride = view_.strides[0] / size;
      array.column_stride = view_.strides[last] / size;
    }
    return array;
  }

  bool has_format(const char* format) const { return std::strcmp(view_.format, format) == 0; }

 private:
  // NumPy marks the format of an array that is misaligned or has another byte order, so that gives kOther.
  Type type() const {
    constexpr std::array<const char*, 5> kFormats{"b", "h", "i", "f", "d"};
    std::size_t i = 0;
    while (i < kFormats.size() && !has_format(kFormats[i])) ++i;
    return static_cast<Type>(i);
  }

  Py_buffer view_{};
};

// Lets other Python threads run, and now and then the handlers of signals.
class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() { take_gil(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  bool is_interrupted() {
    if (const auto now = Clock::now(); !has_raised_ && now - last_ > std::chrono::milliseconds(100)) {
      last_ = now;
      take_gil();
      has_raised_ = PyErr_CheckSignals() != 0;
      state_ = PyEval_SaveThread();
    }
    return has_raised_;
  }

  bool has_raised() const { return has_raised_; }

 private:
  // Once Python is shutting down, it ends a daemon thread that asks for the GIL by unwinding its stack, which would
  // abort the process. So that thread waits here for the exit, as it does in Python 3.14 by itself.
  __attribute__((noinline)) void take_gil() {
    struct Trap {
      bool is_set = true;
      ~Trap() {
        while (is_set) std::this_thread::sleep_for(std::chrono::hours(1));
      }
    } trap;
    PyEval_RestoreThread(state_);
    trap.is_set = false;
  }

  using Clock = std::chrono::steady_clock;
  PyThreadState* state_ = PyEval_SaveThread();
  Clock::time_point last_ = Clock::now();
  bool has_raised_ = false;
};

template <class Function>
PyObject* guarded(Function function) {
  try {
    function();
    Py_RETURN_NONE;
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
    return nullptr;
  }
}

PyObject* contract(PyObject* /*module*/, PyObject* arguments) {
  std::array<PyObject*, 8> given{};
  int along = 0, num_threads = 0;
  if (PyArg_ParseTuple(arguments, "OOOOOOOOii", &given[0], &given[1], &given[2], &given[3], &given[4], &given[5],
                       &given[6], &given[7], &along, &num_threads) == 0) {
    return nullptr;
  }
  return guarded([&] {
    std::array<Buffer, 8> buffers;
    const auto open = [&](std::size_t i, int flags = PyBUF_C_CONTIGUOUS) { return buffers[i].open(given[i], flags); };
    const Array words = open(0);
    require(buffers[0].has_format("I") && words.rows == 1, "a program is a vector of uint32");
    constexpr int kResult = PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE;
    const Job job{nullptr, source_of(along), open(1),          open(2),         open(3, PyBUF_STRIDES),
                  open(4), open(5),          open(6, kResult), open(7, kResult)};
    WithoutGil released;
    const auto start = [](std::function<void()> task) { std::thread(std::move(task)).detach(); };
    run({words.row<const Word>(0), words.columns}, job,
        {static_cast<std::size_t>(std::max(num_threads, 1)), start, [&] { return released.is_interrupted(); }});
    if (released.has_raised()) throw PythonError();
  });
}

PyObject* handler(PyObject* /*module*/, PyObject* /*nothing*/) {
  return PyCapsule_New(xla_handler(), nullptr, nullptr);
}

PyObject* forget(PyObject* /*module*/, PyObject* /*nothing*/) { return guarded(forget_programs); }

PyObject* list_instruction_sets(PyObject* /*module*/, PyObject* /*nothing*/) {
  std::string names;
  for (const InstructionSet* set : instruction_sets()) (names += set->name) += ' ';
  return PyUnicode_FromString(names.c_str());
}

PyObject* use(PyObject* /*module*/, PyObject* name) {
  const char* text = PyUnicode_AsUTF8AndSize(name, nullptr);
  return text == nullptr ? nullptr : guarded([&] { use_instruction_set(text); });
}

// jbn/_engine/executors/_kernel.pyi describes them.
PyMethodDef methods[] = {{"contract", contract, METH_VARARGS, nullptr},
                         {"xla_handler", handler, METH_NOARGS, nullptr},
                         {"forget_programs", forget, METH_NOARGS, nullptr},
                         {"instruction_sets", list_instruction_sets, METH_NOARGS, nullptr},
                         {"use_instruction_set", use, METH_O, nullptr},
                         {nullptr, nullptr, 0, nullptr}};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "_kernel", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace jbn

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python looks for this name.
PyMODINIT_FUNC PyInit__kernel() { return PyModuleDef_Init(&jbn::definition); }
