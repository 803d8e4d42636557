#include "compiler/cost/target.h"

#include <algorithm>
#include <iterator>

namespace kfuse {
namespace {

// By rising architecture. One that is not listed takes the row before it.
// clang-format off
constexpr Card kCards[] = {
  {  0,  56, 2048,  48 << 10,   4 << 20, 10},  // P100
  { 70,  80, 2048,  64 << 10,   4 << 20, 10},  // V100
  { 75,  40, 1024,  64 << 10,   4 << 20,  7},  // T4
  { 80, 108, 2048, 163 << 10,  32 << 20, 17},  // A100
  { 86,  72, 1536,  99 << 10,   4 << 20,  7},  // A10
  { 87,  16, 1536, 163 << 10,   4 << 20, 10},  // Orin
  { 88,  72, 1536,  99 << 10,   4 << 20,  7},  // As sm_86.
  { 89, 142, 1536,  99 << 10,  64 << 20,  5},  // L40S
  { 90, 132, 2048, 227 << 10,  32 << 20, 20},  // H100 SXM
  {100, 148, 2048, 227 << 10,  64 << 20, 45},  // B200
  {120, 188, 1536,  99 << 10, 128 << 20,  7},  // RTX PRO 6000
};
// clang-format on

}  // namespace

const Card& usual_card(int arch) {
  return *std::prev(std::ranges::upper_bound(kCards, std::max(arch, 0), {}, &Card::arch));
}

}  // namespace kfuse
