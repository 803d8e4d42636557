// Opening plans, evaluating their sizes and checking their guards.

#include <google/protobuf/unknown_field_set.h>

#include "clients/runtime/binding.h"
#include "proto/plan_format.h"
#include "tests/clients/runtime/plan_builder.h"
#include "tests/testing.h"

namespace kfuse::runtime {
namespace {

using absl::StatusCode;
using testing::check_error;
using testing::require_ok;
using testing::value_of;
using Values = std::vector<int64_t>;

// Checks that the plan `original` no longer opens once `change` has been made to a copy named `p`.
#define CHECK_REFUSED(code, text, change)                 \
  do {                                                    \
    v1::Plan p = original;                                \
    change;                                               \
    check_error(open_message(p), StatusCode::code, text); \
  } while (false)
#define CHECK_INVALID(text, change) CHECK_REFUSED(kInvalidArgument, text, change)

v1::Launch& launch_of(v1::Plan& plan) { return *plan.mutable_steps(0)->mutable_launch(); }
v1::Choice& choice_of(v1::Plan& plan) { return *plan.mutable_steps(0)->mutable_choice(); }
v1::Memcpy& memcpy_of(v1::Plan& plan) { return *plan.mutable_steps(2)->mutable_memcpy(); }
v1::Memset& memset_of(v1::Plan& plan) { return *plan.mutable_steps(5)->mutable_memset(); }
v1::External& external_of(v1::Plan& plan) { return *plan.mutable_steps(1)->mutable_external(); }

// Leaves `message` as a later release might write it, with only a field that this one lacks.
void make_newer(google::protobuf::Message& message) {
  message.Clear();
  message.GetReflection()->MutableUnknownFields(&message)->AddLengthDelimited(12, "");
}

TEST_CASE("a plan that was cut off or altered does not open") {
  std::string bytes = seal_plan(pipeline_plan());
  require_ok(Plan::open(bytes).status());
  check_error(Plan::open(""), StatusCode::kDataLoss, "checksum");
  check_error(Plan::open(bytes.substr(0, bytes.size() - 1)), StatusCode::kDataLoss, "checksum");
  bytes[bytes.size() / 2] ^= 1;
  check_error(Plan::open(bytes), StatusCode::kDataLoss, "checksum");
}

TEST_CASE("what a later release may add to a plan is refused by name") {
  const v1::Plan original = pipeline_plan();
  CHECK_REFUSED(kUnimplemented, "format version 2", p.set_format_version(2));
  CHECK_REFUSED(kUnimplemented, "step 1: its action, field 12 of kfuse.v1.Step",
                make_newer(*p.mutable_steps(1)));
  CHECK_REFUSED(kUnimplemented, "size 2: its operation, field 12", make_newer(*p.mutable_sizes(2)));
  CHECK_REFUSED(kUnimplemented, "argument 1: its value, field 12",
                make_newer(*launch_of(p).mutable_arguments(1)));
  CHECK_REFUSED(kUnimplemented, "storage 7",
                p.mutable_buffers(0)->set_storage(static_cast<v1::Buffer::Storage>(7)));
  CHECK_REFUSED(kUnimplemented, "dtype 99",
                p.mutable_buffers(0)->set_dtype(static_cast<v1::DType>(99)));
}

TEST_CASE("every index in a plan is checked") {
  v1::Plan original = pipeline_plan();
  CHECK_INVALID("no symbol 1", p.mutable_sizes(1)->set_symbol(1));
  CHECK_INVALID("no earlier size 2", p.mutable_sizes(2)->mutable_add()->set_right(2));
  CHECK_INVALID("the workspace: there is no size 99", p.set_workspace_bytes(99));
  CHECK_INVALID("the inputs: there is no buffer 99", p.set_inputs(0, 99));
  CHECK_INVALID("the outputs: there is no buffer 99", p.set_outputs(0, 99));
  CHECK_INVALID("buffer 0: there is no size 99", p.mutable_buffers(0)->set_shape(0, 99));
  CHECK_INVALID("buffer 0: there is no size 99", p.mutable_buffers(0)->set_strides(0, 99));
  CHECK_INVALID("buffer 2: there is no size 99", p.mutable_buffers(2)->set_workspace_offset(99));
  CHECK_INVALID("step 0: there is no kernel 2", launch_of(p).set_kernel(2));
  CHECK_INVALID("step 0: there is no size 99", launch_of(p).set_blocks(99));
  CHECK_INVALID("step 0: there is no size 99", launch_of(p).mutable_arguments(0)->set_size(99));
  CHECK_INVALID("step 0: there is no buffer 8", launch_of(p).mutable_arguments(0)->set_buffer(8));
  CHECK_INVALID("step 2: there is no buffer 99", memcpy_of(p).set_source(99));
  CHECK_INVALID("step 2: there is no buffer 99", memcpy_of(p).set_destination(99));
  CHECK_INVALID("step 2: there is no size 99", memcpy_of(p).set_source_offset(99));
  CHECK_INVALID("step 2: there is no size 99", memcpy_of(p).set_bytes(99));
  CHECK_INVALID("step 5: there is no buffer 99", memset_of(p).set_destination(99));
  CHECK_INVALID("step 5: there is no size 99", memset_of(p).set_count(99));
  CHECK_INVALID("step 0: there is no buffer 99", p.mutable_steps(0)->add_releases(99));

  original = choice_plan();
  CHECK_INVALID("variant 1: there is no size 99", choice_of(p).mutable_variants(1)->set_guard(99));
  CHECK_INVALID("variant 0: there is no kernel 3",
                choice_of(p).mutable_variants(0)->mutable_launch()->set_kernel(3));
  CHECK_INVALID("step 0: there is no kernel 3", choice_of(p).mutable_otherwise()->set_kernel(3));
  CHECK_INVALID("no launch for when no guard holds", choice_of(p).clear_otherwise());

  original = external_plan();
  CHECK_INVALID("operand 0: there is no buffer",
                external_of(p).mutable_operands(0)->set_buffer(99));
  CHECK_INVALID("operand 0: there is no size", external_of(p).mutable_operands(0)->set_offset(99));
  CHECK_INVALID("operand 0: there is no size",
                external_of(p).mutable_operands(0)->set_shape(0, 99));
  CHECK_INVALID("step 1: there is no buffer 99", external_of(p).set_results(0, 99));
}

TEST_CASE("a plan that contradicts itself does not open") {
  v1::Plan original = pipeline_plan();
  CHECK_INVALID("1001 to 1000", p.mutable_symbols(0)->set_min(1001));
  CHECK_INVALID("size 0: it has no operation", p.mutable_sizes(0)->Clear());
  CHECK_INVALID("step 3: it has no action", p.mutable_steps(3)->Clear());
  CHECK_INVALID("no storage", p.mutable_buffers(1)->clear_storage());
  CHECK_INVALID("1 axes and 0 strides", p.mutable_buffers(0)->clear_strides());
  CHECK_INVALID("not a power of two", p.mutable_buffers(0)->set_alignment(12));
  CHECK_INVALID("aligned to 32", p.mutable_buffers(2)->set_alignment(32));
  CHECK_INVALID("an opaque value", p.mutable_buffers(2)->set_dtype(v1::OPAQUE));
  CHECK_INVALID("be 0 inputs and 0 outputs", p.clear_inputs());
  CHECK_INVALID("be 1 inputs and 1 outputs", p.add_outputs(0));
  CHECK_INVALID("be 0 inputs and 2 outputs", p.add_outputs(3));
  CHECK_INVALID("be 1 inputs and 0 outputs",
                p.mutable_buffers(0)->set_storage(v1::Buffer::UPDATED));
  CHECK_INVALID("be 0 inputs and 1 outputs",
                p.mutable_buffers(3)->set_storage(v1::Buffer::UPDATED));
  CHECK_INVALID("is taken", p.mutable_kernels(1)->set_name("add_table"));
  CHECK_INVALID("0 threads", launch_of(p).set_threads(0));
  CHECK_INVALID("1025 threads", launch_of(p).set_threads(1025));
  CHECK_INVALID(
      "513 arguments",
      while (launch_of(p).arguments_size() < 513) launch_of(p).add_arguments()->set_size(0));
  CHECK_INVALID("input 0 may not be written", memcpy_of(p).set_destination(0));
  CHECK_INVALID("onto itself", memcpy_of(p).set_source(4));
  CHECK_INVALID("constant buffer 1 may not be written", memset_of(p).set_destination(1));
  CHECK_INVALID("cannot have 3 bytes", memset_of(p).set_pattern_bytes(3));
  CHECK_INVALID("not aligned for a pattern", p.mutable_buffers(7)->set_alignment(2));
  CHECK_INVALID("workspace buffer 2 cannot be released", p.mutable_steps(1)->add_releases(2));

  original = external_plan();
  CHECK_INVALID("input 1 is opaque", launch_of(p).mutable_arguments(0)->set_buffer(1));
  CHECK_INVALID("buffer 3 has not been made", launch_of(p).mutable_arguments(0)->set_buffer(3));
  CHECK_INVALID("step 2: external buffer 3 has been released", p.mutable_steps(1)->add_releases(3));
  CHECK_INVALID("at the end: output 1 has been released", p.mutable_steps(3)->add_releases(6));
  CHECK_INVALID("at the end: output 1 has not been made", p.mutable_steps()->RemoveLast());
  CHECK_INVALID("not a new external buffer", external_of(p).add_results(3));
  CHECK_INVALID("not a new external buffer", external_of(p).add_results(2));

  original = stepwise_plan();
  require_ok(open_message(original).status());
  CHECK_INVALID("step 1: operand 0: workspace buffer 2 has been released",
                p.mutable_steps(0)->add_frees(2));
  CHECK_INVALID("step 3: operand 0: input 0 has been released", p.mutable_steps(0)->add_frees(0));
  CHECK_INVALID("output 0 has not been made", launch_of(p).mutable_arguments(1)->set_buffer(5));
  CHECK_INVALID("workspace buffer 2 cannot be acquired", p.mutable_steps(1)->add_acquires(2));
  CHECK_INVALID("input 0 cannot be acquired", p.mutable_steps(0)->add_acquires(0));
  CHECK_INVALID("external buffer 3 cannot be freed", p.mutable_steps(1)->add_frees(3));
  CHECK_INVALID("at the end: output 0 has been released", p.mutable_steps(3)->add_frees(5));
}

TEST_CASE("buffers and steps must lie within their storage") {
  const auto check_unbound = [](const v1::Plan& message, std::string_view text) {
    check_error(bind_symbols(*value_of(open_message(message)), Values{5}),
                StatusCode::kInvalidArgument, text);
  };
  const SizeId five = 1;
  v1::Plan plan = pipeline_plan();
  SECTION("the workspace") {
    plan.set_workspace_bytes(five);
    check_unbound(plan, "workspace buffer 2: 20 bytes at offset 16 do not lie within 5");
  }
  SECTION("a workspace buffer's alignment") {
    plan.mutable_buffers(2)->set_workspace_offset(five);
    check_unbound(plan, "its offset, 5, is not a multiple of 16");
  }
  SECTION("a constant") {
    plan.mutable_buffers(1)->set_data("abc");
    check_unbound(plan, "constant buffer 1: 16 bytes at offset 0 do not lie within 3");
  }
  SECTION("a memcpy") {
    memcpy_of(plan).set_source_offset(five);
    check_unbound(plan, "step 2: 12 bytes at offset 5 do not lie within 16");
  }
  SECTION("a memset") {
    memset_of(plan).set_destination(6);
    check_unbound(plan, "step 5: 20 bytes at offset 0 do not lie within 10");
  }
  SECTION("an operand") {
    plan = external_plan();
    external_of(plan).mutable_operands(0)->set_shape(0, five);
    check_unbound(plan, "step 1: 20 bytes at offset 4 do not lie within 20");
  }
  SECTION("with no symbols, as the plan opens") {
    PlanBuilder fixed;
    fixed.buffer(Storage::kOutput, DType::kF32, {fixed.constant(-1)});
    check_error(open_message(fixed.message), StatusCode::kInvalidArgument, "negative");
    fixed.message.mutable_sizes(1)->set_constant(INT64_MAX / 2);
    check_error(open_message(fixed.message), StatusCode::kOutOfRange, "64 bits");
  }
}

TEST_CASE("sizes follow Python's integers, and fail where those would pass 64 bits") {
  const auto evaluate = [](Size::Op op, int64_t left, int64_t right) -> absl::StatusOr<int64_t> {
    PlanBuilder plan;
    const SizeId result = plan.combine(op, plan.constant(left), plan.constant(right));
    KFUSE_ASSIGN_OR_RETURN(const auto opened, open_message(plan.message));
    return value_of(bind_symbols(*opened, {})).sizes[result];
  };
  struct Division {
    int64_t left, right, quotient, remainder;
  };
  for (const Division& d : {Division{7, 2, 3, 1},
                            {-7, 2, -4, 1},
                            {7, -2, -4, -1},
                            {-7, -2, 3, -1},
                            {-6, 2, -3, 0},
                            {7, 0, 0, 0},
                            {7, -1, -7, 0}}) {
    CHECK(value_of(evaluate(Size::Op::kFloorDivide, d.left, d.right)) == d.quotient);
    CHECK(value_of(evaluate(Size::Op::kModulo, d.left, d.right)) == d.remainder);
  }
  CHECK(value_of(evaluate(Size::Op::kModulo, INT64_MIN, -1)) == 0);
  CHECK(value_of(evaluate(Size::Op::kMin, -3, 2)) == -3);
  CHECK(value_of(evaluate(Size::Op::kMax, -3, 2)) == 2);
  check_error(evaluate(Size::Op::kAdd, INT64_MAX, 1), StatusCode::kOutOfRange, "64 bits");
  check_error(evaluate(Size::Op::kMultiply, INT64_MAX, 2), StatusCode::kOutOfRange, "64 bits");
  check_error(evaluate(Size::Op::kFloorDivide, INT64_MIN, -1), StatusCode::kOutOfRange, "64 bits");
}

TEST_CASE("symbols are read from the inputs, and guards say what is wrong") {
  // x: f32[rows, 3] with strides [pitch, 1], and y: f32[rows].
  PlanBuilder builder;
  const SizeId rows = builder.symbol(0, 8);
  const SizeId pitch = builder.symbol(3, 100);
  builder.buffer(Storage::kInput, DType::kF32, {rows, builder.constant(3)},
                 {pitch, builder.constant(1)});
  builder.buffer(Storage::kInput, DType::kF32, {rows});
  const auto plan = value_of(open_message(builder.message));
  const auto admit = [&](const Values& shape, const Values& strides, int64_t y_rows,
                         DType dtype = DType::kF32) -> absl::StatusOr<Values> {
    const int64_t one = 1;
    const std::vector<TensorView> inputs = {{dtype, shape, strides},
                                            {DType::kF32, {&y_rows, 1}, {&one, 1}}};
    KFUSE_ASSIGN_OR_RETURN(Values symbols, deduce_symbols(*plan, inputs));
    KFUSE_ASSIGN_OR_RETURN(const Binding binding, bind_symbols(*plan, symbols));
    KFUSE_RETURN_IF_ERROR(check_inputs(*plan, binding, inputs));
    return symbols;
  };

  CHECK(value_of(admit({5, 3}, {7, 1}, 5)) == Values{5, 7});
  // Strides that mean nothing bind nothing, and fail no guard.
  CHECK(value_of(admit({1, 3}, {999, 1}, 1)) == Values{1, 3});
  CHECK(value_of(admit({0, 3}, {0, 9}, 0)) == Values{0, 3});

  const StatusCode guard = StatusCode::kFailedPrecondition;
  check_error(admit({9, 3}, {3, 1}, 9), guard, "input 0: it makes symbol 0 9, and the plan serves");
  check_error(admit({5, 3}, {2, 1}, 5), guard, "input 0: it makes symbol 1 2");
  check_error(admit({5, 3}, {3, 1}, 4), guard, "input 1: its shape is [4], and the plan needs [5]");
  check_error(admit({5}, {1}, 5), guard, "input 0: its shape is [5], and the plan needs 2 axes");
  check_error(admit({5, 3}, {6, 2}, 5), guard, "its strides are [6, 2], and the plan needs [6, 1]");
  check_error(admit({5, 3}, {3, 1}, 5, DType::kF16), guard, "input 0: its dtype is f16");
  check_error(bind_symbols(*plan, Values{9, 3}), guard, "symbol 0 is 9");
  check_error(bind_symbols(*plan, Values{1}), StatusCode::kInvalidArgument, "has 2 symbols");
  check_error(deduce_symbols(*plan, {}), StatusCode::kInvalidArgument, "has 2 inputs");
}

TEST_CASE("a symbol that no input shows must be given") {
  PlanBuilder builder;
  builder.buffer(Storage::kInput, DType::kF32, {builder.times(builder.symbol(0, 8), 2)});
  const TensorLayout input = value_of(TensorLayout::of(DType::kF32, {4}, {1}));
  check_error(deduce_symbols(*value_of(open_message(builder.message)), std::array{input.at(0)}),
              StatusCode::kInvalidArgument, "symbol 0 is no input's size or stride");
}

TEST_CASE("a symbol with one value needs no input to show it") {
  PlanBuilder builder;
  builder.symbol(4, 4);
  builder.buffer(Storage::kInput, DType::kF32, {builder.constant(4)});
  builder.buffer(Storage::kInput, DType::kF32, {builder.symbol(0, 8)});
  const TensorLayout four = value_of(TensorLayout::of(DType::kF32, {4}, {1}));
  const TensorLayout five = value_of(TensorLayout::of(DType::kF32, {5}, {1}));
  const auto plan = value_of(open_message(builder.message));
  CHECK(value_of(deduce_symbols(*plan, std::array{four.at(0), five.at(0)})) == Values{4, 5});
}

TEST_CASE("tensors are laid out with strides, and read back") {
  Tensor matrix = ramp(6);
  matrix.shape = {2, 3};
  const TensorLayout columns_with_gaps = value_of(TensorLayout::of(DType::kF32, {2, 3}, {1, 3}));
  const std::string memory = scatter(matrix, columns_with_gaps);
  CHECK(memory == floats({0, 3, 0, 1, 4, 0, 2, 5}).bytes);
  CHECK(gather(memory, columns_with_gaps) == matrix);
  CHECK(value_of(TensorLayout::of(DType::kF16, {}, {})).bytes == 2);
  CHECK(value_of(TensorLayout::of(DType::kF16, {INT64_MAX, 0}, {INT64_MAX, 1})).bytes == 0);
}

}  // namespace
}  // namespace kfuse::runtime
