#include "codegen/plan_tables.h"

namespace kfuse {

uint32_t SizeTable::size(const Expr& expr) {
  if (const auto found = sizes_.find(expr); found != sizes_.end()) return found->second;
  const v1::Size message = describe(expr);
  *messages_.Add() = message;
  return sizes_[expr] = messages_.size() - 1;
}

void SizeTable::sizes(std::span<const Expr> exprs,
                      google::protobuf::RepeatedField<uint32_t>& positions) {
  for (const Expr& expr : exprs) positions.Add(size(expr));
}

v1::Size SizeTable::describe(const Expr& expr) {
  const auto set = [&](v1::Size::Operands* operands, const Expr& left, const Expr& right) {
    operands->set_left(size(left));
    operands->set_right(size(right));
  };
  v1::Size message;
  if (const std::optional<int64_t> constant = expr.constant()) {
    message.set_constant(*constant);
  } else if (const Atom* atom = expr.as_atom(); atom && atom->kind == Atom::Kind::kSymbol) {
    message.set_symbol(atom->id);
  } else if (atom && atom->kind == Atom::Kind::kVariable) {
    message.set_coordinate(atom->id);
  } else if (atom) {
    set(atom->kind == Atom::Kind::kFloorDiv ? message.mutable_floor_divide()
        : atom->kind == Atom::Kind::kMod    ? message.mutable_modulo()
        : atom->kind == Atom::Kind::kMin    ? message.mutable_min()
                                            : message.mutable_max(),
        atom->left, atom->right);
  } else if (Term last = expr.terms().back(); Expr::of(last) != expr) {
    set(message.mutable_add(), expr - Expr::of(last), Expr::of(last));
  } else {
    const Expr factor = Expr::of({1, {last.factors.back()}});
    last.factors.pop_back();
    set(message.mutable_multiply(), Expr::of(last), factor);
  }
  return message;
}

uint32_t PlanTables::buffer(BufferId value) {
  const BufferId id = program_.home_of(value);
  const uint32_t position = home_buffer(id);
  v1::Buffer& buffer = *plan_.mutable_buffers(static_cast<int>(position));
  const bool is_lent =
      buffer.storage() == v1::Buffer::INPUT || buffer.storage() == v1::Buffer::EXTERNAL;
  if (id != value && is_lent) buffer.set_overwritten(true);
  return position;
}

uint32_t PlanTables::output_buffer(BufferId value) {
  const uint32_t position = buffer(value);
  v1::Buffer& buffer = *plan_.mutable_buffers(static_cast<int>(position));
  if (buffer.storage() == v1::Buffer::INPUT) {
    buffer.set_storage(v1::Buffer::UPDATED);
    buffer.clear_overwritten();
  }
  return position;
}

uint32_t PlanTables::home_buffer(BufferId id) {
  const auto [entry, is_new] = buffers_.emplace(id, plan_.buffers_size());
  if (!is_new) return entry->second;
  const Type& type = program_.type_of(id);
  const Layout layout = program_.layout_of(id);
  const Provider provider = program_.provider_of(id);
  v1::Buffer& buffer = *plan_.add_buffers();
  buffer.set_dtype(static_cast<v1::DType>(type.dtype));
  sizes(type.shape, *buffer.mutable_shape());
  sizes(layout.strides, *buffer.mutable_strides());
  buffer.set_alignment(layout.alignment);
  if (provider == Provider::kConstant) {
    buffer.set_storage(v1::Buffer::CONSTANT);
    buffer.set_data(program_.graph[id].as<op::Constant>()->tensor->bytes);
  } else if (const auto slot = program_.workspace_offsets.find(id);
             slot != program_.workspace_offsets.end()) {
    buffer.set_storage(v1::Buffer::WORKSPACE);
    buffer.set_workspace_offset(size(slot->second));
  } else if (provider == Provider::kCaller) {
    buffer.set_storage(v1::Buffer::INPUT);
  } else {
    buffer.set_storage(provider == Provider::kFramework ? v1::Buffer::EXTERNAL
                                                        : v1::Buffer::OUTPUT);
  }
  return entry->second;
}

uint32_t PlanTables::cublas_buffer() {
  if (cublas_buffer_) return *cublas_buffer_;
  v1::Buffer& buffer = *plan_.add_buffers();
  buffer.set_storage(v1::Buffer::WORKSPACE);
  buffer.set_dtype(v1::U8);
  buffer.add_shape(size(program_.cublas_bytes));
  buffer.add_strides(size(1));
  buffer.set_alignment(1);
  buffer.set_workspace_offset(size(0));
  return cublas_buffer_.emplace(plan_.buffers_size() - 1);
}

}  // namespace kfuse
