// The tables of a plan that is being written. Each function adds an entry unless an equal one is
// there, and returns its position. The program and the plan must outlive the tables.
#pragma once

#include "codegen/kernel_table.h"

namespace kfuse {

class SizeTable {
 public:
  explicit SizeTable(google::protobuf::RepeatedPtrField<v1::Size>& messages)
      : messages_(messages) {}

  uint32_t size(const Expr& expr);
  void sizes(std::span<const Expr> exprs, google::protobuf::RepeatedField<uint32_t>& positions);

 private:
  v1::Size describe(const Expr& expr);

  google::protobuf::RepeatedPtrField<v1::Size>& messages_;
  absl::flat_hash_map<Expr, uint32_t> sizes_;
};

class PlanTables : public SizeTable {
 public:
  PlanTables(const Program& program, v1::Plan& plan)
      : SizeTable(*plan.mutable_sizes()), program_(program), plan_(plan), kernels_(program, plan) {}

  // The buffer of the value's home.
  uint32_t buffer(BufferId value);
  // The buffer of an output. The outputs come before the steps.
  uint32_t output_buffer(BufferId value);
  uint32_t cublas_buffer();
  const KernelTable& kernels() const { return kernels_; }

 private:
  uint32_t home_buffer(BufferId id);

  const Program& program_;
  v1::Plan& plan_;
  std::optional<uint32_t> cublas_buffer_;
  absl::flat_hash_map<BufferId, uint32_t> buffers_;
  KernelTable kernels_;
};

}  // namespace kfuse
