#include "clients/torch/python.h"

#include "clients/torch/symbols.h"

namespace kfuse::torch {
namespace {

Python loaded_python;

}  // namespace

absl::Status load_python(const Bridge& bridge) {
  static_cast<Bridge&>(loaded_python) = bridge;
#define KFUSE_FIND_PYTHON_FUNCTION(name, ...) \
  KFUSE_RETURN_IF_ERROR(find_symbol(RTLD_DEFAULT, #name, loaded_python.name));
  KFUSE_PYTHON_FUNCTIONS(KFUSE_FIND_PYTHON_FUNCTION)
#undef KFUSE_FIND_PYTHON_FUNCTION
  return absl::OkStatus();
}

const Python& python() { return loaded_python; }

Reference share(Object* object) {
  python().Py_IncRef(object);
  return Reference(object);
}

Reference integer(int64_t number) { return Reference(python().PyLong_FromLongLong(number)); }

Reference list_of(std::span<Reference> items) {
  Reference list(python().PyList_New(std::ssize(items)));
  for (ssize_t k = 0; list && k < std::ssize(items); ++k) {
    python().PyList_SetItem(list.get(), k, items[k].release());
  }
  return list;
}

absl::StatusOr<std::vector<Handle>> to_handles(std::span<Object* const> tensors) {
  std::vector<Reference> given;
  given.reserve(tensors.size());
  for (Object* const tensor : tensors) {
    if (tensor != python().none) given.push_back(share(tensor));
  }
  const Reference capsules = call(python().to_capsules, list_of(given));
  if (!capsules) return raised();
  std::vector<Handle> handles(tensors.size());
  ssize_t next = 0;
  for (size_t k = 0; k < tensors.size(); ++k) {
    if (tensors[k] == python().none) continue;
    Object* const capsule = python().PyList_GetItem(capsules.get(), next++);
    handles[k].reset(static_cast<TensorObject*>(python().PyCapsule_GetPointer(capsule, nullptr)));
  }
  return handles;
}

absl::StatusOr<std::vector<Reference>> to_tensors(std::span<Handle> handles) {
  std::vector<Reference> capsules;
  capsules.reserve(handles.size());
  for (const Handle& handle : handles) {
    if (!handle) continue;
    if (!capsules.emplace_back(python().PyCapsule_New(handle.get(), nullptr, nullptr))) {
      return raised();
    }
  }
  std::vector<bool> is_defined;
  is_defined.reserve(handles.size());
  for (Handle& handle : handles) is_defined.push_back(handle.release() != nullptr);
  const Reference made = call(python().from_capsules, list_of(capsules));
  if (!made) return raised();
  std::vector<Reference> tensors;
  tensors.reserve(handles.size());
  ssize_t next = 0;
  for (const bool has_tensor : is_defined) {
    tensors.push_back(
        share(has_tensor ? python().PyList_GetItem(made.get(), next++) : python().none));
  }
  return tensors;
}

}  // namespace kfuse::torch
