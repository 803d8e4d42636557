#include "compiler/dialects/pd/arguments.h"

#include <algorithm>
#include <array>

#include "support/paddle_dtype.h"
#include "support/status.h"

namespace kfuse::pd {
namespace {

// Paddle's own bookkeeping, and its choices of library. None changes a value.
constexpr auto kIdleAttributes = std::to_array<std::string_view>(
    {"op_callstack", "op_namescope", "op_role", "op_role_var", "use_cudnn", "use_mkldnn"});

void read_common_attributes(Call& call) {
  for (const std::string_view name : kIdleAttributes) call.ignore(name);
  if (call.text("op_device", "") == "cpu" || call.flag("force_cpu", false)) {
    call.refuse("it is pinned to the CPU");
  }
}

}  // namespace

Slots::Slots(Call& call, std::initializer_list<std::string_view> signature) {
  read_common_attributes(call);
  for (const std::string_view name : signature) slots_.push_back({name});
  if (std::ranges::any_of(signature, [&](std::string_view name) { return call.has(name); })) {
    fill_by_name(call);
  } else {
    fill_by_position(call);
  }
}

void Slots::fill_by_name(Call& call) {
  std::vector<bool> is_named(call.input_count());  // By position among those that are present.
  for (auto& [name, tensors] : slots_) {
    const Attribute& attribute = call.attribute(name);
    const auto* list = attribute.as<Attribute::List>();
    for (const Attribute& item : list ? std::span(*list) : std::span(&attribute, 1)) {
      if (const auto* input = item.as<Attribute::Input>()) {
        is_named[input->position] = true;
        tensors.push_back(*call.tensor(item));
      } else if (!item.as<Attribute::None>()) {
        fail(invalid_argument("attribute \"{}\" must refer to inputs", name));
      }
    }
  }
  for (int position = 0, present = 0; position < call.input_count(); ++position) {
    if (call.optional_input(position) && !is_named[present++]) {
      call.refuse(fmt::format("input {} has none of the names of the op's signature", position));
    }
  }
}

void Slots::fill_by_position(const Call& call) {
  for (int position = 0; position < call.input_count(); ++position) {
    const std::optional<Value> input = call.optional_input(position);
    if (!input) continue;
    if (slots_.empty()) call.refuse("it has inputs, and the op takes none");
    slots_[std::min<size_t>(position, slots_.size() - 1)].tensors.push_back(*input);
  }
}

const std::vector<Value>& Slots::find(std::string_view name) const {
  return std::ranges::find(slots_, name, &Slot::name)->tensors;
}

std::vector<Value> Slots::list(std::string_view name) const {
  if (find(name).empty()) fail(invalid_argument("its input {} is missing", name));
  return find(name);
}

Value Slots::operator[](std::string_view name) const {
  const std::vector<Value> tensors = list(name);
  if (tensors.size() > 1) {
    fail(invalid_argument("its input {} is one tensor, not {}", name, tensors.size()));
  }
  return tensors.front();
}

std::optional<Value> Slots::optional(std::string_view name) const {
  return find(name).empty() ? std::nullopt : std::optional((*this)[name]);
}

DType dtype_attribute(Call& call, std::string_view name, std::optional<DType> otherwise) {
  if (otherwise && !call.has(name)) return *otherwise;
  const auto* given = call.attribute(name).as<DType>();
  if (given && *given != DType::kOpaque) return *given;
  const int64_t number = call.integer(name);
  if (const auto* found = find_paddle_dtype(&PaddleDType::number, number)) return found->dtype;
  call.refuse(fmt::format("Paddle's element type {} is not supported", number));
}

Value require_float(const Call& call, Value x) {
  if (!is_float(x.dtype())) call.refuse(fmt::format("{} is not supported", name_of(x.dtype())));
  return x;
}

void require_one_dtype(std::span<const Value> tensors) {
  for (const Value x : tensors) {
    if (x.dtype() == tensors.front().dtype()) continue;
    fail(invalid_argument("dtypes {} and {} do not match", name_of(tensors.front().dtype()),
                          name_of(x.dtype())));
  }
}

}  // namespace kfuse::pd
