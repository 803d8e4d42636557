#include "compiler/schedule/form.h"

namespace kfuse {

const FlatPart& Form::flat() const {
  if (!flat_) flat_ = flatten(*part_);
  return *flat_;
}

const CutRows& Form::cut(Cut cut) const {
  if (cut.width == 1) cut.kind = Cut::Kind::kAlong;
  const auto found = cuts_.find(cut);
  if (found != cuts_.end()) return found->second;
  return cuts_.emplace(cut, vectorize(flat(), buffers_, cut)).first->second;
}

const Sweeps& Form::sweeps(bool may_keep) const {
  std::optional<Sweeps>& sweeps = sweeps_[may_keep ? 1 : 0];
  if (!sweeps) sweeps = plan_sweeps(flat(), may_keep);
  return *sweeps;
}

const Form* Form::rewritten(const std::string& name,
                            absl::FunctionRef<std::optional<FlatPart>()> rewrite) const {
  const auto [entry, is_new] = rewritten_.try_emplace(name);
  if (std::optional<FlatPart> flat = is_new ? rewrite() : std::nullopt) {
    entry->second = std::make_unique<Form>(*part_, buffers_);
    entry->second->flat_ = std::move(flat);
  }
  return entry->second.get();
}

KernelForms::KernelForms(const Kernel& kernel) {
  absl::flat_hash_map<PartForm, size_t> positions;
  for (const Part& part : kernel.parts) {
    const size_t position =
        kernel.parts.size() == 1
            ? 0
            : positions.emplace(PartForm(part, kernel.buffers), families.size()).first->second;
    if (position == families.size()) {
      families.push_back({Form(part, kernel.buffers)});
      continue;
    }
    Family& family = families[position];
    std::map<int, int>& own = family.twins.emplace_back();
    for (size_t k = 0; k < part.body.size(); ++k) {
      if (part.body[k].accesses_memory())
        own[family.form.part().body[k].buffer] = part.body[k].buffer;
    }
  }
}

}  // namespace kfuse
