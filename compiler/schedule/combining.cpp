#include "compiler/schedule/combining.h"

namespace kfuse {
namespace {

Setting setting_for(const Form& combining, const Setting& first) {
  return {.target = first.target,
          .numerics = first.numerics,
          .lengths = all_lengths(combining.flat()),
          .may_add_launches = false};
}

}  // namespace

Instruction access_to_partials(Instruction::Kind kind, DType dtype, int buffer,
                               const Shape& shape) {
  return {.kind = kind,
          .dtype = dtype,
          .buffer = buffer,
          .index = offset_of(axis_variables(shape), row_major_strides(shape))};
}

bool is_stored_for_all_rows(const Instruction& x) {
  return x.kind == Instruction::Kind::kStore && !has_variable(x.variables(), kRowVariable);
}

FlatPart combine_partials(const FlatPart& flat, Instruction::Kind kind, int first_buffer,
                          const Shape& shape) {
  std::vector<Instruction> body;
  std::vector<int> positions;
  std::vector<bool> is_goal;
  int buffer = first_buffer;
  for (Instruction x : flat.body) {
    for (int& operand : x.operands) operand = positions[operand];
    if (x.kind == kind) {
      x.kind = Instruction::Kind::kReduce;
      x.operands = {static_cast<int>(body.size())};
      body.push_back(access_to_partials(Instruction::Kind::kLoad, x.dtype, buffer++, shape));
      is_goal.push_back(false);
    }
    positions.push_back(static_cast<int>(body.size()));
    is_goal.push_back(is_stored_for_all_rows(x));
    body.push_back(std::move(x));
  }
  const Loops loops{shape, uint64_t{1} << kRowVariable};
  return flatten({loops, keep_only(std::move(body), std::move(is_goal))});
}

CombiningRows choose_combining(const Form& combining, const Setting& setting) {
  const Setting own = setting_for(combining, setting);
  Proposals all = propose_resident(combining, own);
  std::ranges::move(propose_streamed(combining, own), std::back_inserter(all));
  const PartSchedule best = choose_among(all, combining, own);
  if (const auto* resident = std::get_if<ResidentRows>(&best)) return *resident;
  return std::get<StreamedRows>(best);
}

void add_work(const CombiningRows& schedule, const Form& combining, const Setting& setting,
              Works& works) {
  const Setting own = setting_for(combining, setting);
  works.push_back(
      std::visit([&](auto& x) { return work_of(x, combining, own); }, schedule).front());
}

void add_code(const CombiningRows& schedule, const Form& combining, Pointers& pointers,
              PartCodes& launches) {
  PartCodes own = std::visit([&](auto& x) { return code_of(x, combining, pointers); }, schedule);
  launches.push_back(std::move(own.front()));
}

}  // namespace kfuse
