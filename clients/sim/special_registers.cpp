// The registers that tell a thread where it is.

#include "clients/sim/launch_state.h"
#include "clients/sim/rules.h"

namespace kfuse::sim {
namespace {

using ThreadProperty = uint32_t (*)(const Warp& warp, uint32_t thread);

template <ThreadProperty kProperty>
void read_property(Warp& warp, const Instruction& instruction, Mask lanes) {
  Lanes values;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    values[lane] = kProperty(warp, warp.thread(lane));
  }
  warp.write(instruction.operands[0], values, lanes);
}

template <uint32_t Dim3::* kAxis>
uint32_t thread_position(const Warp& warp, uint32_t thread) {
  return warp.launch().thread_index(thread).*kAxis;
}

template <uint32_t Dim3::* kAxis>
uint32_t block_position(const Warp& warp, uint32_t) {
  return warp.block().index.*kAxis;
}

template <Dim3 LaunchShape::* kLevel, uint32_t Dim3::* kAxis>
uint32_t launch_size(const Warp& warp, uint32_t) {
  return (warp.launch().shape.*kLevel).*kAxis;
}

uint32_t lane_number(const Warp&, uint32_t thread) { return thread % kWarpSize; }

// The lanes whose numbers compare so with the thread's own.
template <bool kLess, bool kEqual, bool kGreater>
uint32_t lane_mask(const Warp&, uint32_t thread) {
  const Mask own = lane_bit(thread % kWarpSize);
  return (kLess ? own - 1 : 0) | (kEqual ? own : 0) | (kGreater ? ~(own | (own - 1)) : 0);
}

uint32_t cluster_rank(const Warp& warp, uint32_t) { return warp.block().rank; }

uint32_t cluster_size(const Warp& warp, uint32_t) { return warp.launch().kernel.cluster_size; }

constexpr std::pair<std::string_view, Handler> kSpecialRegisters[] = {
    {"%tid.x", read_property<thread_position<&Dim3::x>>},
    {"%tid.y", read_property<thread_position<&Dim3::y>>},
    {"%tid.z", read_property<thread_position<&Dim3::z>>},
    {"%ctaid.x", read_property<block_position<&Dim3::x>>},
    {"%ctaid.y", read_property<block_position<&Dim3::y>>},
    {"%ctaid.z", read_property<block_position<&Dim3::z>>},
    {"%ntid.x", read_property<launch_size<&LaunchShape::block, &Dim3::x>>},
    {"%ntid.y", read_property<launch_size<&LaunchShape::block, &Dim3::y>>},
    {"%ntid.z", read_property<launch_size<&LaunchShape::block, &Dim3::z>>},
    {"%nctaid.x", read_property<launch_size<&LaunchShape::grid, &Dim3::x>>},
    {"%nctaid.y", read_property<launch_size<&LaunchShape::grid, &Dim3::y>>},
    {"%nctaid.z", read_property<launch_size<&LaunchShape::grid, &Dim3::z>>},
    {"%laneid", read_property<lane_number>},
    {"%lanemask_lt", read_property<lane_mask<true, false, false>>},
    {"%lanemask_le", read_property<lane_mask<true, true, false>>},
    {"%lanemask_eq", read_property<lane_mask<false, true, false>>},
    {"%lanemask_ge", read_property<lane_mask<false, true, true>>},
    {"%lanemask_gt", read_property<lane_mask<false, false, true>>},
    {"%cluster_ctarank", read_property<cluster_rank>},
    {"%cluster_nctarank", read_property<cluster_size>},
};

}  // namespace

Handler special_register(std::string_view name) {
  for (const auto& [key, handler] : kSpecialRegisters) {
    if (key == name) return handler;
  }
  return nullptr;
}

}  // namespace kfuse::sim
