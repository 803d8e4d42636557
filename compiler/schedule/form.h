// What schedules need to know of a part. Each answer is worked out once, however many candidates
// ask for it.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <map>
#include <memory>
#include <string>

#include "compiler/schedule/sweeps.h"
#include "compiler/schedule/vectorize.h"

namespace kfuse {

// A part as rows, perhaps rewritten. The part and the buffers must outlive it. For one thread.
class Form {
 public:
  Form(const Part& part, std::span<const KernelBuffer> buffers) : part_(&part), buffers_(buffers) {}

  // As it was before any rewrite.
  const Part& part() const { return *part_; }
  // The kernel's. A schedule's scratch buffers follow them.
  std::span<const KernelBuffer> buffers() const { return buffers_; }

  const FlatPart& flat() const;
  // A peeled cut is one that can_peel().
  const CutRows& cut(Cut cut) const;
  // See plan_sweeps().
  const Sweeps& sweeps(bool may_keep) const;
  // The form that `rewrite` gives, or null if it gives none. `name` stands for the rewrite.
  const Form* rewritten(const std::string& name,
                        absl::FunctionRef<std::optional<FlatPart>()> rewrite) const;

 private:
  const Part* part_;
  std::span<const KernelBuffer> buffers_;
  mutable std::optional<FlatPart> flat_;
  mutable std::map<Cut, CutRows> cuts_;
  mutable std::array<std::optional<Sweeps>, 2> sweeps_;
  mutable std::map<std::string, std::unique_ptr<Form>> rewritten_;
};

// A kernel's parts as forms. The kernel must outlive it.
struct KernelForms {
  struct Family {
    Form form;
    // The other parts that run the same code. For each buffer of the first, a twin gives the
    // position of its own.
    std::vector<std::map<int, int>> twins;
  };

  explicit KernelForms(const Kernel& kernel);

  bool has_one_part() const { return families.size() == 1 && families[0].twins.empty(); }

  std::vector<Family> families;
};

}  // namespace kfuse
