// Python's objects, through its stable ABI. That is found at run time, so one build serves every
// release. All here needs the interpreter's lock.
#pragma once

#include <absl/status/status.h>

#include <memory>
#include <span>
#include <vector>

#include "clients/torch/aten.h"

namespace kfuse::torch {

struct Object;
struct ThreadState;

#define KFUSE_PYTHON_FUNCTIONS(X)                                  \
  X(PyCapsule_GetPointer, void*, Object*, const char*)             \
  X(PyCapsule_New, Object*, void*, const char*, void (*)(Object*)) \
  X(PyErr_Occurred, Object*)                                       \
  X(PyEval_RestoreThread, void, ThreadState*)                      \
  X(PyEval_SaveThread, ThreadState*)                               \
  X(PyList_GetItem, Object*, Object*, ssize_t)                     \
  X(PyList_New, Object*, ssize_t)                                  \
  X(PyList_SetItem, int, Object*, ssize_t, Object*)                \
  X(PyList_Size, ssize_t, Object*)                                 \
  X(PyLong_FromLongLong, Object*, int64_t)                         \
  X(PyObject_CallFunctionObjArgs, Object*, Object*, ...)           \
  X(Py_DecRef, void, Object*)                                      \
  X(Py_IncRef, void, Object*)                                      \
  X(Py_IsInitialized, int)

// What the Python package lends, for as long as the process lasts.
struct Bridge {
  Object* none;
  // Between a list of tensors and a list of capsules, each of which holds a reference to one.
  Object* to_capsules;
  Object* from_capsules;
};

struct Python : Bridge {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and types.
#define KFUSE_DECLARE_PYTHON_FUNCTION(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  KFUSE_PYTHON_FUNCTIONS(KFUSE_DECLARE_PYTHON_FUNCTION)
#undef KFUSE_DECLARE_PYTHON_FUNCTION
};

// Call it once, before all else here.
absl::Status load_python(const Bridge& bridge);
const Python& python();

struct ReferenceDeleter {
  // As the interpreter ends, it unwinds each other thread without giving it the lock.
  void operator()(Object* object) const {
    if (python().Py_IsInitialized() != 0) python().Py_DecRef(object);
  }
};
// Where a function gives a null one, Python has an exception to raise.
using Reference = std::unique_ptr<Object, ReferenceDeleter>;

// Stands for that exception, until it can be raised.
inline absl::Status raised() { return absl::AbortedError("Python raised an exception"); }

Reference share(Object* object);
Reference integer(int64_t number);
// Takes over the items, none of which is null.
Reference list_of(std::span<Reference> items);

template <typename... Arguments>
Reference call(Object* function, const Arguments&... arguments) {
  if ((... || !arguments)) return nullptr;
  return Reference(python().PyObject_CallFunctionObjArgs(function, arguments.get()..., nullptr));
}

// Each converts all the items at once. None and a null handle stand for each other.
absl::StatusOr<std::vector<Handle>> to_handles(std::span<Object* const> tensors);
absl::StatusOr<std::vector<Reference>> to_tensors(std::span<Handle> handles);

// Lets other threads run, but for while it is asked to take the lock again. No destructor takes it,
// since that is where a thread would be ended at exit.
class Unlocked {
 public:
  void begin() { state_ = python().PyEval_SaveThread(); }
  void end() {
    if (state_ != nullptr) python().PyEval_RestoreThread(std::exchange(state_, nullptr));
  }

  template <typename Work>
  absl::Status with_lock(const Work& work) {
    end();
    absl::Status status = work();
    begin();
    return status;
  }

 private:
  ThreadState* state_ = nullptr;
};

}  // namespace kfuse::torch
