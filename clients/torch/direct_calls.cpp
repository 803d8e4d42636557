#include "clients/torch/direct_calls.h"

#include <bit>

#include "clients/torch/symbols.h"

namespace kfuse::torch {
namespace {

using T = TensorObject*;

// The result comes first, and beta and alpha last. It is deprecated, but unlike its successor it
// goes through the dispatcher, where profilers and modes see it.
int32_t (*addmm_out)(T, T, T, T, float, float) = nullptr;

// From generated/c_shim_cuda.h. Each calls the op that does the work through the dispatcher.
template <typename... Own>
using Attention = int32_t (*)(T, T, T, Own..., double dropout, int32_t is_causal,
                              int32_t gives_debug_mask, double* scale, T*, T*, T*, T*, int64_t*,
                              int64_t*, T*, T*, T*);
Attention<> flash_attention = nullptr;
Attention<T*, int32_t> cudnn_attention = nullptr;

Handle tensor_in(Word word) { return Handle(std::bit_cast<T>(word)); }

// The word in an optional's box.
std::optional<Word> unboxed(Word word) {
  const std::unique_ptr<Word> box(std::bit_cast<Word*>(word));
  return box ? std::optional(*box) : std::nullopt;
}

bool call_addmm(const DirectArguments& given, std::span<Result> results) {
  const Handle bias = tensor_in(given.words[0]);
  const Handle left = tensor_in(given.words[1]);
  const Handle right = tensor_in(given.words[2]);
  Handle& sum = results[0].tensor;
  sum = empty(given.first.dtype, given.first.shape, given.first.strides, given.place);
  return sum && addmm_out(sum.get(), bias.get(), left.get(), right.get(), 1, 1) == 0;
}

template <typename Function, typename... Own>
bool attend(Function function, std::span<const Word> words, std::span<Result> results, Own... own) {
  const std::array operands = {tensor_in(words[0]), tensor_in(words[1]), tensor_in(words[2])};
  const std::span<const Word> last = words.last(4);
  const std::optional<Word> scale_bits = unboxed(last[3]);
  auto scale = std::bit_cast<double>(scale_bits.value_or(0));
  std::array<T, 9> t{};
  std::array<int64_t, 2> lengths{};
  if (function(operands[0].get(), operands[1].get(), operands[2].get(), own...,
               std::bit_cast<double>(last[0]), int32_t{last[1] != 0}, int32_t{last[2] != 0},
               scale_bits ? &scale : nullptr, t.data(), &t[1], &t[2], &t[3], lengths.data(),
               &lengths[1], &t[6], &t[7], &t[8]) != 0) {
    return false;
  }
  for (size_t k = 0; k < t.size(); ++k) {
    if (t[k] != nullptr) results[k].tensor = adopt(t[k]);
  }
  results[4].number = lengths[0];
  results[5].number = lengths[1];
  return true;
}

bool call_flash_attention(const DirectArguments& given, std::span<Result> results) {
  return attend(flash_attention, given.words, results);
}

bool call_cudnn_attention(const DirectArguments& given, std::span<Result> results) {
  const Handle owned_bias = tensor_in(unboxed(given.words[3]).value_or(0));
  T bias = owned_bias.get();
  return attend(cudnn_attention, given.words, results, bias != nullptr ? &bias : nullptr,
                int32_t{given.words[4] != 0});
}

}  // namespace

void load_direct_calls(void* cpu_library, void* cuda_library) {
  find_symbol(cpu_library, "aoti_torch_addmm_out", addmm_out).IgnoreError();
  if (cuda_library == nullptr) return;
  const std::string start = "aoti_torch_cuda__scaled_dot_product_";
  find_symbol(cuda_library, start + "flash_attention", flash_attention).IgnoreError();
  find_symbol(cuda_library, start + "cudnn_attention", cudnn_attention).IgnoreError();
}

// A schema that has grown has another count of words.
DirectCall find_direct_call(std::string_view op, size_t word_count, Place place) {
  if (op == "aten.addmm.default" && word_count == 3 && addmm_out != nullptr) return call_addmm;
  if (place.type != aten().cuda) return nullptr;
  if (op == "aten._scaled_dot_product_flash_attention.default" && word_count == 7 &&
      flash_attention != nullptr) {
    return call_flash_attention;
  }
  if (op == "aten._scaled_dot_product_cudnn_attention.default" && word_count == 9 &&
      cudnn_attention != nullptr) {
    return call_cudnn_attention;
  }
  return nullptr;
}

}  // namespace kfuse::torch
